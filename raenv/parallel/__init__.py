"""Running jobs in other processes, and sending the user's code to them."""
