"""Who is calling and what they may do; the keyring, and the identities that it signs."""
