"""Tasks' workload identities, Vault tokens and Vault secrets."""
