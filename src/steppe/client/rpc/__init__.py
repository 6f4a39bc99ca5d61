"""The node's dealings with the servers."""
