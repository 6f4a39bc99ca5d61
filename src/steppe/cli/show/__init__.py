"""How a command tells what it has learned."""
