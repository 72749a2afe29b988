"""Queries, their examples and their hits."""
