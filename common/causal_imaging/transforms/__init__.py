"""Transforms, per case and per batch."""
