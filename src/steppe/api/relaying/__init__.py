"""Requests that another agent must answer."""
