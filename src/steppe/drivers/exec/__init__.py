"""The `exec` driver: a process with namespaces, a root and limits of its own."""
