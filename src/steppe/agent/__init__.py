"""The agent process: it reads the configuration, and wires the server, node and API together."""
