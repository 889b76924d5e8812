"""Tables, figures and frames."""
