"""Services, Connect and tokens in the Consul agent of this node."""
