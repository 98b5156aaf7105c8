"""The code on a model card that gets a VLM's replies from transformers and peft alone."""

from pathlib import Path

import jinja2

from visplan.models.metadata import ModelMetadata
from visplan.models.resolution import SIZE_STEP
from visplan.models.vlm import pictures
from visplan.models.vlm.vlm import Vlm

_TEMPLATE = Path(__file__).with_name("snippet.md")


def stock_snippet(vlm: Vlm, name: str, metadata: ModelMetadata, dtype: str, think: bool) -> str:
    """Returns Markdown. `name` and `metadata` are the export's, and `vlm` needs no weights."""
    chat, sampler = vlm.preparer(), vlm.sampler
    environment = jinja2.Environment(trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.filters["repr"] = repr
    return environment.from_string(_TEMPLATE.read_text("utf-8")).render(
        name=name,
        base=metadata.base,
        quantize=metadata.quantize,
        dtype=dtype,
        sampler=sampler,
        size_step=SIZE_STEP,
        resizes=pictures.is_resized_first(chat.processor, sampler),
        padding=sampler.pad_to_square and pictures.padding_colour(chat.processor),
        options=chat.options,
        think=think,
    )
