"""Folders and tables to cases."""
