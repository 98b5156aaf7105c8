"""Pictures into latents and prompts into embeddings, by a pipeline's frozen encoders.

Every encoding goes through the model's cache, so a puzzle is encoded once for all of its epochs
and attempts.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from PIL import Image
from torch import Tensor

from visplan.models.cache import Encoding
from visplan.models.editors import canvas
from visplan.models.editors.canvas import Grid
from visplan.models.editors.encoding import encoded_pictures, in_batches, moved, on_device, stacked
from visplan.models.editors.latent.pipeline import PipelineModel
from visplan.models.model import Encoders


class Conditioning(NamedTuple):
    """What the transformer reads beside the noisy latents, for one batch, on the device."""

    source: Tensor  # the puzzles' latents, as (batch, token, channel)
    prompts: list[Encoding]
    grid: Grid
    estimate: Tensor | None = None  # an earlier pass's clean latents, for self-conditioning

    @property
    def references(self) -> list[Tensor]:
        """Returns the latents of the reference pictures."""
        if self.estimate is None:
            return [self.source]
        return [self.source, self.estimate]

    def with_estimate(self, latents: Tensor) -> "Conditioning":
        return self._replace(estimate=latents.detach().to(self.source.dtype))


class PipelineWithEncoders(PipelineModel):
    """A picture arrives here as `pixels`: a tensor of bytes, as (y, x, channel)."""

    prompt_sees_picture: ClassVar[bool] = False  # whether the text encoder also reads the puzzle

    # What each family implements

    @abstractmethod
    def _encode_prompts(
        self, prompts: Sequence[str], pictures: Sequence[Image.Image]
    ) -> list[Encoding]:
        """Returns each prompt's embeddings, without a batch axis. The pictures have one size."""

    @abstractmethod
    def _vae_encode(self, pictures: Tensor) -> Tensor:
        """Returns the normalised latents of pictures from −1 to 1, as (batch × token, channel)."""

    @abstractmethod
    def _vae_decode(self, tokens: Tensor, grid: Grid) -> Tensor:
        """Returns the pictures that `_vae_encode` would turn into these tokens."""

    def _prompt_cache_key(self, prompt: str) -> list[str]:
        """Returns the settings that this prompt's encoding depends on."""
        return [""]  # the caches of stored runs have this in their keys

    def _template_words(self) -> list[str]:
        """Returns the text around each prompt, which `model.fit` teaches the tokenizer too."""
        return []

    @property
    def _tokenizer(self) -> Any:
        """Returns the tokenizer whose tokens the transformer reads."""
        return self.pipeline.tokenizer

    @property
    def _token_px(self) -> int:
        """Returns the side, in pixels, of the square that one token stands for."""
        return int(2 * self.pipeline.vae_scale_factor)

    # What they share

    def _vae(self) -> Any:
        return moved(self.pipeline.vae, self.placement.device)

    def latents(self, pictures: Sequence[Tensor]) -> list[Tensor]:
        """Returns each picture's latents, as (token, channel)."""

        def encode(pixels: Tensor) -> Tensor:
            return self._vae_encode(canvas.to_signed(pixels).to(self._vae().dtype))

        return encoded_pictures(self, "latents", pictures, encode)

    def prompt_encodings(
        self, prompts: Sequence[str], pictures: Sequence[Tensor], keep_encoders: bool = False
    ) -> list[Encoding]:
        """Returns each prompt's embeddings. The text encoders load only if one is not cached."""

        def encode_batch(rows: list[int]) -> list[Encoding]:
            images = [Image.fromarray(pictures[row].cpu().numpy()) for row in rows]
            return self._encode_prompts([prompts[row] for row in rows], images)

        def encode_missing(rows: list[int]) -> list[Encoding]:
            with self._text_encoders(keep=keep_encoders or self.prompt_sees_picture):
                return in_batches(encode_batch, rows, pictures, self.placement.device)

        keys = []
        for prompt, pixels in zip(prompts, pictures, strict=True):
            key: list[str | Tensor] = ["prompt", prompt, *self._prompt_cache_key(prompt)]
            if self.prompt_sees_picture:
                key.append(pixels)
            keys.append(tuple(key))
        return self.cache.get_many(encode_missing, keys)

    def conditioning(self, pictures: Sequence[Tensor], prompts: Sequence[str]) -> Conditioning:
        """Returns the encodings of a batch whose pictures have one size."""
        device = self.device
        embeddings = [
            {name: on_device(tensor, device) for name, tensor in encoding.items()}
            for encoding in self.prompt_encodings(prompts, pictures)
        ]
        source = stacked(self.latents(pictures), device)
        height, width, _ = pictures[0].shape
        return Conditioning(source, embeddings, self._grid(height, width))

    def _grid(self, height: int, width: int) -> Grid:
        return height // self._token_px, width // self._token_px

    def _pictures(self, latents: Tensor, grid: Grid, batch_size: int = 1) -> list[Image.Image]:
        """Decodes few latents at a time, because that takes more memory than denoising does."""
        if not latents.isfinite().all():
            raise FloatingPointError("the latents are not finite")
        pictures: list[Image.Image] = []
        for batch in latents.to(self._vae().dtype).split(batch_size):
            decoded = self._vae_decode(batch.flatten(0, 1), grid)
            pictures += map(canvas.to_picture, decoded.split(1))
        return pictures

    def encoders(self) -> Encoders:
        def decode(tokens: Tensor, size: Sequence[int]) -> Tensor:
            return self._vae_decode(tokens, self._grid(*size))[:, :3]  # without any alpha channel

        with self._text_encoders(keep=False):
            text_encoder = getattr(self.pipeline, self.text_encoders[-1])
            vocabulary_size = text_encoder.get_input_embeddings().num_embeddings
        return Encoders(
            vae=self.pipeline.vae,
            encode=self._vae_encode,
            decode=decode,
            tokenizer=self._tokenizer,
            vocabulary_size=vocabulary_size,
            words=self._template_words(),
        )
