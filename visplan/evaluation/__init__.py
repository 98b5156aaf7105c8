"""Attempts become records, and records become metrics."""

from visplan.evaluation.metrics import pass_at_k

__all__ = ["pass_at_k"]
