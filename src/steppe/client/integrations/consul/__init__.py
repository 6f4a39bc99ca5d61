"""The node's dealings with its Consul agent."""
