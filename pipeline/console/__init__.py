"""Flags, messages, exit codes, child processes and background threads."""
