"""Adds items, and keeps their metadata with the files that they describe."""
