"""Janus's token sequence: puzzle, prompt, any thought, then the mark that opens a picture."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from PIL import Image
from pydantic import Field, NonNegativeFloat, PositiveInt

from visplan.common.settings import Settings
from visplan.models.editors.canvas import to_bytes, token_weights
from visplan.models.interface import Reply, Request
from visplan.models.model import Sample

Source = Literal["tokens", "features", "both"]


class Objective(Settings):
    changed_weight: NonNegativeFloat = 0.0
    condition_dropout: float = Field(0.1, ge=0, le=1)
    thought_weight: NonNegativeFloat = 1.0  # of a thought's token, beside a picture's 1


class Sampler(Settings):
    source: Source = "both"  # how the puzzle is shown, in training too
    guidance: NonNegativeFloat = 5.0
    temperature: NonNegativeFloat = 1.0
    thought_tokens: PositiveInt = 1024


@dataclass(frozen=True)
class Sequences:
    processor: Any
    source: Source
    side_px: int
    token_px: int
    objective: Objective

    @property
    def picture_tokens(self) -> int:
        return (self.side_px // self.token_px) ** 2

    def pixels(self, picture: Image.Image) -> torch.Tensor:
        return to_bytes(picture, (self.side_px, self.side_px))

    def question(self, prompt: str) -> list[int]:
        """With a placeholder wherever the puzzle's embeddings go."""
        tokenizer, copies = self.processor.tokenizer, 2 if self.source == "both" else 1
        content = [*[{"type": "image"}] * copies, {"type": "text", "text": prompt}]
        text = self.processor.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True, tokenize=False
        )
        block = (
            tokenizer.boi_token + tokenizer.image_token * self.picture_tokens + tokenizer.eoi_token
        )
        text = text.replace(tokenizer.image_token, block, copies)
        return [tokenizer.bos_token_id, *tokenizer.encode(text, add_special_tokens=False)]

    def opening(self, question: list[int], thought: list[int]) -> list[int]:
        return [*question, *thought, self.processor.tokenizer.boi_token_id]

    def unconditional(self, opening: list[int]) -> list[int]:
        """As in Janus's own training, padding replaces all but the first and last token."""
        return [
            opening[0],
            *[self.processor.tokenizer.pad_token_id] * (len(opening) - 2),
            opening[-1],
        ]

    def __call__(self, request: Request, target: Reply) -> Sample:
        assert isinstance(target.answer, Image.Image)
        source, answer = self.pixels(request.image), self.pixels(target.answer)
        weights = token_weights(source, answer, self.token_px, self.objective.changed_weight)
        thought = []
        if target.thought:
            thought = self.processor.tokenizer.encode(
                f" {target.thought}", add_special_tokens=False
            )
        opening = self.opening(self.question(request.prompt), thought)
        # Opening the picture is how the model ends a thought, so that is learnt too.
        written = len(thought) + 1 if thought else 0
        draw = torch.rand((), generator=torch.Generator().manual_seed(request.seed))
        if draw < self.objective.condition_dropout:
            opening, written = self.unconditional(opening), 0
        tensors = {"source": source, "target": answer, "weights": weights}
        weight = weights.sum().item() + self.objective.thought_weight * written
        return Sample(tensors, weight, {"opening": opening, "written": written})
