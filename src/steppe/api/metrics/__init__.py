"""Collecting and formatting `/v1/metrics`. None of it is imported before the first scrape."""
