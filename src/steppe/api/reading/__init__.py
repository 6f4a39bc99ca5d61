"""What reads have in common: blocking, listing, paging and the shapes of answers."""
