"""Measures rankers on labelled pictures, through a server."""

from lookalike_server.evaluation.comparison import evaluate
from lookalike_server.evaluation.methods import Method
from lookalike_server.evaluation.report import Estimate, Report, Result

__all__ = ["Estimate", "Method", "Report", "Result", "evaluate"]
