"""Janus-Pro as an autoregressive editor, through transformers."""
