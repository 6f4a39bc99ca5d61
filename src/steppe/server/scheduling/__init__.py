"""Running the scheduler, storing what it decides, and following deployments."""
