"""Service names in DNS: answering for them, and pointing tasks at the listener."""
