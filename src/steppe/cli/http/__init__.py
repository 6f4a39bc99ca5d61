"""The CLI's client for the HTTP API."""
