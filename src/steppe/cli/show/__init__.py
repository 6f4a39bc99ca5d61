"""Formats and prints the output of commands."""
