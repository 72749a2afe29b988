"""Moves whole collections: export, import and rebuild."""
