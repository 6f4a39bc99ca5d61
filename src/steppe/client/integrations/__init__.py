"""What a node does for tasks besides running them. Each folder is one `Integration`."""
