"""The node's end of the protocol: its session with a server, and the calls that it answers."""
