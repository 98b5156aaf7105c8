"""Attempts become records, and records become metrics."""
