"""Images, masks and records, as bytes and as arrays."""
