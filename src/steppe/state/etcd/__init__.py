"""Sharing the state among several servers through etcd. Only `settings` is cheap to import."""
