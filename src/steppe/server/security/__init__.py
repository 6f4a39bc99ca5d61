"""Authentication and ACLs, the keyring, and workload identities."""
