"""Open vision-language models, which write their answer, through transformers."""
