"""The typed config schema, its loader, and one YAML preset per recipe."""
