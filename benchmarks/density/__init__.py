"""One node with a thousand real tasks."""
