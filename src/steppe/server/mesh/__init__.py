"""The servers' part of Steppe's own mesh: its authority, members and intentions."""
