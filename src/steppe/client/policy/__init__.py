"""What a node decides, as pure functions: time and randomness are arguments."""
