"""The messages between a node and a server, and the connections that carry them."""
