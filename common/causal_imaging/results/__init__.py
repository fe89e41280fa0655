"""Predictions to mask files, tables and scores."""
