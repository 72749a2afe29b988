"""Recognises edits: cropped, mirrored, turned, captioned and recoloured versions of a picture."""
