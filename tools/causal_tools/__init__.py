"""The `causal-imaging` command."""
