"""Recognises identical files, near-duplicates (resized or re-encoded copies) and edits."""
