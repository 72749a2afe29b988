"""Recognises identical files, and resized or re-encoded copies."""
