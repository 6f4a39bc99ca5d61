"""Network namespaces for allocations, configured by CNI plugins."""
