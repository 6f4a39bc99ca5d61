"""What the read routes share: blocking queries, list parameters, and views of records."""
