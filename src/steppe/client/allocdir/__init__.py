"""Allocations' directories, and safe ways into them."""
