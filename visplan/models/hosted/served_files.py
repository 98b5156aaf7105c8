"""A served model's config files, which say what it would be shown if it ran here."""

import threading
from collections.abc import Mapping
from typing import Any

from PIL import Image

from visplan.common.errors import UserError
from visplan.common.files import config_value
from visplan.models.interface import Request
from visplan.models.loading import ModelSource
from visplan.models.metadata import TrainingKeys
from visplan.models.vlm import pictures
from visplan.models.vlm.vlm import Vlm


class ServedFiles:
    """The model's own processor and sampler, as `visplan eval` would set them up. No weights load.

    Attributes:
        sampler: The settings that the model was trained with, and `changes` on top of them.
        processor_options: What brings a server's processor to those settings.
        changes_tile_tokens: Whether a tile has another number of tokens than the files say.
        spare_ids: The rows of the embedding table that are no tokens, and are never sampled.
    """

    def __init__(self, name: str, changes: Mapping[str, Any]) -> None:
        source = ModelSource(name)
        vlm = _outline(source)
        vlm.configure_sampler(changes)
        self._chat = vlm.preparer()
        self._lock = threading.Lock()  # a tokenizer takes one thread at a time
        self._input_tokens: dict[tuple[tuple[int, int], str], int] = {}
        added = self._chat.tokenizer.added_tokens_decoder.values()
        self._special_texts = [token.content for token in added if token.special]

        self.name = source.name
        self.content = source.known_content
        self.metadata = source.metadata
        self.training_keys = TrainingKeys.read(source.folder)
        self.sampler = vlm.sampler
        self.stop_ids = self._chat.stop_ids
        self.end_texts = tuple(self._chat.tokenizer.decode([id_]) for id_ in self.stop_ids)
        self.spare_ids = vlm.spare_ids()
        self.has_thinking_switch = "enable_thinking" in self._chat.options
        self.adds_start_token = self._chat.adds_start_token

        sizes = pictures.size_options(self._chat.processor, vlm.sampler)
        self.processor_options = self._chat.picture_options | sizes
        stored = config_value(source.folder / "processor_config.json", "image_seq_len")
        self.changes_tile_tokens = bool(stored) and sizes.get("image_seq_len", stored) != stored

    def picture(self, image: Image.Image) -> Image.Image:
        """Returns the picture that the processor would be given here."""
        return self._chat.picture(image)

    def input_tokens(self, image: Image.Image, prompt: str) -> int:
        """Returns the length of the model's input, which depends only on the picture's size."""
        key = image.size, prompt
        with self._lock:
            if key not in self._input_tokens:
                inputs = self._chat.question(Request(image, prompt, seed=0))
                self._input_tokens[key] = inputs["input_ids"].shape[1]
            return self._input_tokens[key]

    def text_tokens(self, text: str) -> int:
        with self._lock:
            return len(self._chat.tokenizer.encode(text, add_special_tokens=False))

    def without_control_tokens(self, text: str) -> str:
        """Returns a reply without its end token and without any special ones."""
        for end in self.end_texts:
            text = text.removesuffix(end)
        for token in self._special_texts:
            text = text.replace(token, "")
        return text


def _outline(source: ModelSource) -> Vlm:
    if not issubclass(source.family, Vlm):
        raise UserError(f"{source.name} is no vision-language model.")
    try:
        vlm = source.outline()
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read the processor of {source.name}: {error}") from error
    assert isinstance(vlm, Vlm)
    # An outline knows only the end tokens in config.json, and a loaded model has these.
    generation_config = source.foundation.folder / "generation_config.json"
    if generation_config.is_file():
        vlm.network.generation_config.eos_token_id = config_value(generation_config, "eos_token_id")
    return vlm
