"""A Consul client: its HTTP API, service registration, blocking queries and tokens."""
