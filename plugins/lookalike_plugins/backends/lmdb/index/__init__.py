"""Nearest neighbours, exact and approximate. All of it is a cache of the store."""
