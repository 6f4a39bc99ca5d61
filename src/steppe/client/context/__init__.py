"""What hooks and integrations are given, and the interfaces that they implement."""
