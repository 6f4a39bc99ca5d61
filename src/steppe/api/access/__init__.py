"""Who is calling, whether they may, and the record of it."""
