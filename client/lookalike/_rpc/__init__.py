"""Calls to a server: connecting, trying again, and running coroutines with or without an event loop."""
