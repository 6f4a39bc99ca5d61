"""What servers and nodes both know of each task driver. The drivers' code is in `drivers`."""
