"""The product beside its peers. docs/contributing/benchmarks.md has the figures."""
