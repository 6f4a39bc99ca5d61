"""A real server under a fleet of simulated nodes."""
