"""UEs that choose among several LEO satellites, each of which runs the LEO system's steps."""
