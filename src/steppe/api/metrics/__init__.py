"""What `/v1/metrics` says. Nothing but `telemetry` is imported before the first request."""
