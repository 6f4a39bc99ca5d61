"""The servers' part of Steppe's own mesh: its certificate authority, members and intentions."""
