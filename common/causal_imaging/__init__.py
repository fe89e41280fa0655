"""The library shared by the causal-imaging bundles."""

__version__ = "0.1.0"
