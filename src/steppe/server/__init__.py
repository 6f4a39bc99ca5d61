"""The server: the operations behind the API, and the controllers that converge the cluster."""
