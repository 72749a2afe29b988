"""Exports, imports and backups of whole records."""
