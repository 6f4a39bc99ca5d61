"""Plumbing that every layer may use: metrics, waiting, retries and supervised loops."""
