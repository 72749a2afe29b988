"""Local features, and the geometric verification by which two pictures are known to show the same thing."""

from lookalike_server.api.geometry.keypoints import KEYPOINTS, NO_KEYPOINTS, VERSION, Keypoints, describe
from lookalike_server.api.geometry.matching import Alignment, align, likeliest, votes

__all__ = ["KEYPOINTS", "NO_KEYPOINTS", "VERSION", "Alignment", "Keypoints", "align", "describe", "likeliest", "votes"]
