"""How a command asks an agent."""
