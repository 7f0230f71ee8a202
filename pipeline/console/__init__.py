"""Flags, messages, exit codes and child processes."""
