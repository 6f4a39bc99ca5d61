"""Handing an ephemeral disk on from an allocation to its replacement."""
