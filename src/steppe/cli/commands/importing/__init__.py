"""`import`: copying what a live Nomad holds."""
