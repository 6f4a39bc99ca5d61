"""The Task API: the agent's HTTP API, on a socket in each task's `secrets`."""
