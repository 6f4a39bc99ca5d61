"""Jobs: admitting, versioning, scaling and launching them."""
