"""The server's side of nodes: their sessions, reports, lookups, heartbeats and drains."""
