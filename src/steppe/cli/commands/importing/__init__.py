"""`import`: copies jobs, variables and settings from a live Nomad cluster."""
