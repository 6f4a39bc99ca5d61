"""Running the health checks of an allocation's services."""
