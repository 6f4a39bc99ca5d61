"""The route handlers, by resource. `api.table` gives each its path and its guard."""
