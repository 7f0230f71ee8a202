"""The typed config schema, its loader, and one YAML preset per recipe."""

from configs import aliases

aliases.install()
