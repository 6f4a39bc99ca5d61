"""Downloading a task's artifacts into its directory."""
