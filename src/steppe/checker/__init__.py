"""What Steppe would make of job files and agent configuration, with no agent running."""
