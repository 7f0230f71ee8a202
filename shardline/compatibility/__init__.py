"""Thin wrappers for released names that have no place in today's design. Only configs.aliases reaches them."""
