"""Patch codes: what the `dino` extractor stores of each patch, and how the default rankers find a part by them."""
