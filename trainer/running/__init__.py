"""A run from its request to its export, with the supervisor that keeps its schedule."""
