"""Whether a server and a node level off under churn, restarts and followers."""
