"""Traffic through each kind of proxy while the cluster changes. See docs/design/continuity.md."""
