"""The nodes: their sessions, reports and lookups, their silences and their drains."""
