"""The config's sections. configs.schema puts them together."""
