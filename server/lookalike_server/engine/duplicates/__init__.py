"""Recognises identical files and near-duplicates: resized or re-encoded copies."""
