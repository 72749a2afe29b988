"""Reads metadata from tables as spreadsheets save them."""
