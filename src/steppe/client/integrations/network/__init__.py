"""A group's own network namespace, in bridge or CNI mode."""
