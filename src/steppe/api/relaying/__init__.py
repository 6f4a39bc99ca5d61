"""Passing requests on to the agent that can answer them: a server, the leader or a node."""
