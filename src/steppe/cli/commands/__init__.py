"""The commands that `catalog` names."""
