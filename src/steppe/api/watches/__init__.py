"""What blocking queries wait for, and waking them when a commit changes it."""
