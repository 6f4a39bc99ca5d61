"""Mounting host volumes into tasks."""
