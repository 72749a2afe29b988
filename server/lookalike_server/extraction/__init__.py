"""Turns picture files into features and working copies. Knows nothing of collections."""
