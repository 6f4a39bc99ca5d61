"""Steppe's own control plane: what a node does for each proxy of the built-in mesh."""
