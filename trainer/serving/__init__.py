"""The preview server, and prediction from files."""
