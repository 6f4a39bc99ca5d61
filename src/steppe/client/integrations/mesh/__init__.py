"""Sidecars and gateways on a node, and the control plane of Steppe's built-in mesh."""
