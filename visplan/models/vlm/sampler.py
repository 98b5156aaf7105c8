"""A VLM's `sampler` section, which a served model shares. It is read without torch."""

from pydantic import NonNegativeFloat, PositiveInt

from visplan.models.prompts import StrictPrompts
from visplan.models.vlm.pictures import PictureSettings


class Sampler(PictureSettings):
    temperature: NonNegativeFloat = 0.7
    max_tokens: PositiveInt = 1024
    thought_tokens: PositiveInt = 4096  # in place of `max_tokens`, with a chain of thought
    strict_prompts: StrictPrompts = True
