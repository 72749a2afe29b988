"""Adds items, and keeps a collection in step with folders."""
