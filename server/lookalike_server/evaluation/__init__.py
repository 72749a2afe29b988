"""Measures rankers on labelled pictures, through a server."""
