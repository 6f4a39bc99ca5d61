"""Access control for requests: who the caller is, and whether they may use the route."""
