"""Janus's loss and sampler. transformers has no such loss, and its sampler ignores the picture.

The token sequence is the puzzle, the prompt, any chain of thought, and the picture's opening token.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

import torch
import transformers
from einops import rearrange
from PIL import Image
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from visplan.common.files import config_value
from visplan.common.settings import Settings
from visplan.models.decoding import DecodingState, TokenSampler, seeded
from visplan.models.editors.canvas import to_bytes, to_picture, to_signed, token_weights
from visplan.models.editors.encoding import encoded_pictures, moved, on_device, stacked
from visplan.models.interface import Reply, Request
from visplan.models.model import Encoders, MemoryFootprint, Sample, column
from visplan.models.pretrained import TransformersModel
from visplan.models.prompts import template_ids, text_ids
from visplan.models.random_init import byte_tokenizer, sizes_of

Source = Literal["tokens", "features", "both"]

_ENCODERS = ("model.vision_model", "model.aligner", "model.vqmodel")
_SPECIAL_TOKENS = {
    "image_token": "<image_placeholder>",
    "boi_token": "<begin_of_image>",
    "eoi_token": "<end_of_image>",
}
_CHAT = (
    "<|User|>: {% for part in messages[0].content %}"
    "{{ '<image_placeholder>\n' if part.type == 'image' else part.text }}{% endfor %}"
    "\n\n<|Assistant|>:"
)


class Architecture(Settings):
    size: Literal["tiny", "small", "1b", "7b"] = "tiny"


class Objective(Settings):
    changed_weight: NonNegativeFloat = 0.0
    condition_dropout: float = Field(0.1, ge=0, le=1)
    thought_weight: NonNegativeFloat = 1.0  # of a thought's token, beside a picture's 1


class Sampler(Settings):
    source: Source = "both"  # how the puzzle is shown, in training too
    guidance: NonNegativeFloat = 5.0  # the scale of classifier-free guidance
    temperature: NonNegativeFloat = 1.0
    thought_tokens: PositiveInt = 1024


@dataclass(frozen=True)
class Preprocessor:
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
        placeholders = tokenizer.image_token * self.picture_tokens
        block = tokenizer.boi_token + placeholders + tokenizer.eoi_token

        def template(text: str) -> str:
            content = [*[{"type": "image"}] * copies, {"type": "text", "text": text}]
            chat: str = self.processor.apply_chat_template(
                [{"role": "user", "content": content}], add_generation_prompt=True, tokenize=False
            )
            return chat.replace(tokenizer.image_token, block)

        return [tokenizer.bos_token_id, *template_ids(tokenizer, template, prompt)]

    def opening(self, question: list[int], thought: list[int]) -> list[int]:
        return [*question, *thought, self.processor.tokenizer.boi_token_id]

    def unconditional(self, opening: list[int]) -> list[int]:
        """For classifier-free guidance. As in Janus's own training, all but the ends is padding."""
        padding = [self.processor.tokenizer.pad_token_id] * (len(opening) - 2)
        return [opening[0], *padding, opening[-1]]

    def __call__(self, request: Request, target: Reply) -> Sample:
        assert isinstance(target.answer, Image.Image)
        source, answer = self.pixels(request.image), self.pixels(target.answer)
        weights = token_weights(source, answer, self.token_px, self.objective.changed_weight)
        text = f" {target.thought}" if target.thought else ""
        thought = text_ids(self.processor.tokenizer, text)
        opening = self.opening(self.question(request.prompt), thought)
        # Opening the picture is how the model ends a thought, so that is learnt too.
        written = len(thought) + 1 if thought else 0
        draw = torch.rand((), generator=seeded(request.seed))
        if draw < self.objective.condition_dropout:
            opening, written = self.unconditional(opening), 0
        tensors = {"source": source, "target": answer, "weights": weights}
        weight = weights.sum().item() + self.objective.thought_weight * written
        return Sample(tensors, weight, {"opening": opening, "written": written})


class JanusEditor(TransformersModel):
    architecture_settings, objective_settings, sampler_settings = Architecture, Objective, Sampler
    objective: Objective
    sampler: Sampler
    lora_targets = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj")
    unquantized = (*_ENCODERS, "model.generation_aligner", "model.generation_head", "lm_head")

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        return bool(config_value(folder / "config.json", "model_type") == "janus")

    @classmethod
    def create(cls, architecture: Architecture) -> Self:
        sizes, specials = sizes_of("janus", architecture.size), list(_SPECIAL_TOKENS.values())
        tokenizer = byte_tokenizer(specials, "<s> $A", extra_special_tokens=_SPECIAL_TOKENS)
        config = transformers.JanusConfig(
            **sizes, image_token_id=tokenizer.image_token_id, tie_word_embeddings=False
        )
        side, tokens = config.vision_config.image_size, config.vision_config.num_image_tokens
        pictures = transformers.JanusImageProcessor(
            size={"height": side, "width": side}, image_mean=[0.5] * 3, image_std=[0.5] * 3
        )
        processor = transformers.JanusProcessor(pictures, tokenizer, _CHAT, num_image_tokens=tokens)
        return cls(transformers.JanusForConditionalGeneration(config), processor)

    def encoders(self) -> Encoders:
        coder = self.network.model.vqmodel

        def decode(vectors: Tensor, size: Sequence[int]) -> Any:
            rows, columns = coder.quantize.quant_state_dims
            planes = rearrange(vectors, "(b y x) c -> b c y x", y=rows, x=columns)
            return coder.decoder(coder.post_quant_conv(functional.normalize(planes)))

        words = self.processor.tokenizer, self.network.config.text_config.vocab_size
        codebook = coder.quantize.embedding.weight
        return Encoders(coder, self._vectors, decode, *words, codebook=codebook)

    def is_trained(self, name: str) -> bool:
        return not name.startswith(_ENCODERS)

    def preparer(self) -> Preprocessor:
        vision = self.network.config.vision_config
        sides = vision.image_size, vision.patch_size
        return Preprocessor(self.processor, self.sampler.source, *sides, self.objective)

    def _vectors(self, signed: Tensor) -> Tensor:
        coder = self.network.model.vqmodel
        planes: Tensor = coder.quant_conv(coder.encoder(signed.to(coder.quant_conv.weight.dtype)))
        return rearrange(planes, "b c y x -> (b y x) c")

    def _codes(self, pictures: Sequence[Tensor]) -> list[Tensor]:
        """By cosine, as Janus was trained. transformers' quantiser takes plain distances."""

        def encode(pixels: Tensor) -> Any:
            coder = moved(self.network.model.vqmodel, pixels.device).eval()
            book = functional.normalize(coder.quantize.embedding.weight.float(), dim=1)
            return (self._vectors(to_signed(pixels)).float() @ book.T).argmax(dim=1)

        return encoded_pictures(self, "codes", pictures, encode)

    def codes(self, pixels: Tensor) -> Tensor:
        return on_device(self._codes([pixels])[0], self.device)

    def _features(self, pictures: Sequence[Tensor]) -> list[Tensor]:
        def encode(pixels: Tensor) -> Any:
            inner, device = self.network.model, pixels.device
            tower, aligner = (
                moved(part, device).eval() for part in (inner.vision_model, inner.aligner)
            )
            # The pictures already have the tower's size, so only its normalisation is left.
            own = self.processor.image_processor
            statistics = torch.tensor([own.image_mean, own.image_std])[..., None, None]
            mean, deviation = on_device(statistics, device)
            levels = rearrange(pixels / 255, "b y x rgb -> b rgb y x")
            output = tower(((levels - mean) / deviation).to(aligner.fc1.weight.dtype))
            return aligner(output.last_hidden_state).flatten(0, 1)

        return encoded_pictures(self, "features", pictures, encode)

    def _encode_together(self, sources: Sequence[Tensor]) -> None:
        """In batches, so that `embed` then finds them in the cache."""
        if self.sampler.source != "tokens":
            self._features(sources)
        if self.sampler.source != "features":
            self._codes(sources)

    def precompute(self, sample: Sample) -> None:
        self.precompute_batch([sample])

    def precompute_batch(self, samples: Sequence[Sample]) -> None:
        self._encode_together(column(samples, "source"))
        self._codes(column(samples, "target"))

    def embed(self, ids: list[int], pixels: Tensor) -> Tensor:
        """The puzzle's embeddings fill the placeholders, where there are any."""
        tokens, device = torch.tensor(ids), self.device
        embeddings: Tensor = self.network.get_input_embeddings()(on_device(tokens, device))
        places = (tokens == self.processor.tokenizer.image_token_id).nonzero()[:, 0]
        if len(places) == 0:
            return embeddings
        parts = [] if self.sampler.source == "tokens" else self._features([pixels])
        if self.sampler.source != "features":
            parts.append(self.network.prepare_embeddings_for_image_generation(self.codes(pixels)))
        puzzle = torch.cat([on_device(part, device).to(embeddings.dtype) for part in parts])
        return embeddings.index_copy(0, on_device(places[: len(puzzle)], device), puzzle)

    def _target_codes(self, samples: Sequence[Sample]) -> Tensor:
        return stacked(self._codes(column(samples, "target")), self.device)

    def teacher_forced(self, samples: Sequence[Sample]) -> tuple[Tensor, Tensor]:
        """The logits of each target's codes, and those of all the thoughts' tokens in a row."""
        return self._logits(samples, self._target_codes(samples))

    def _logits(self, samples: Sequence[Sample], codes: Tensor) -> tuple[Tensor, Tensor]:
        self._encode_together(column(samples, "source"))
        drawn = self.network.prepare_embeddings_for_image_generation(codes[:, :-1])
        openings = list(map(self.embed, column(samples, "opening"), column(samples, "source")))
        rows = list(map(torch.cat, zip(openings, drawn.to(openings[0].dtype), strict=True)))
        # Attention is causal, so padding on the right needs no mask.
        padded = pad_sequence(rows, batch_first=True)
        decoder = self.network.model.language_model
        hidden = decoder(inputs_embeds=padded, use_cache=False).last_hidden_state
        pictures, thoughts = [], []
        for states, sample in zip(hidden, samples, strict=True):
            last = len(sample.details["opening"]) - 1
            pictures.append(states[last : last + codes.shape[1]])
            thoughts.append(states[last - sample.details["written"] : last])
        code_logits = self.network.model.generation_head(torch.stack(pictures))
        return code_logits.float(), self.network.lm_head(torch.cat(thoughts)).float()

    def forward(self, samples: Sequence[Sample], step_seed: int) -> Tensor:
        codes = self._target_codes(samples)
        code_logits, word_logits = self._logits(samples, codes)
        weights = on_device(torch.stack(column(samples, "weights")), self.device)
        drawing = functional.cross_entropy(
            code_logits.flatten(0, 1), codes.flatten(), reduction="none"
        )
        written = zip(column(samples, "opening"), column(samples, "written"), strict=True)
        words = [token for ids, count in written for token in ids[len(ids) - count :]]
        wanted = on_device(torch.tensor(words, dtype=torch.long), self.device)
        thinking = functional.cross_entropy(word_logits, wanted, reduction="sum")
        return (drawing * weights.flatten()).sum() + self.objective.thought_weight * thinking

    @torch.no_grad()
    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        preprocessor = self.preparer()
        pixels = [preprocessor.pixels(request.image) for request in requests]
        questions = [preprocessor.question(request.prompt) for request in requests]
        seeds = [request.seed for request in requests]
        thoughts: dict[int, list[int]] = {}
        self._encode_together(pixels)
        with self.mixed_precision():
            rows = [row for row, request in enumerate(requests) if request.think]
            if rows:
                state = self._prefill([questions[i] for i in rows], [pixels[i] for i in rows])
                written = self._think(state, [seeds[i] for i in rows])
                thoughts = dict(zip(rows, written, strict=True))
            openings = [
                preprocessor.opening(question, thoughts.get(row, []))
                for row, question in enumerate(questions)
            ]
            codes, _ = self.draw(openings, pixels, seeds)
        decode = partial(self.processor.tokenizer.decode, skip_special_tokens=True)
        texts = {row: decode(ids).strip() for row, ids in thoughts.items()}
        pictures = (to_picture(self.network.model.vqmodel.decode(row[None])) for row in codes)
        return [Reply(picture, texts.get(row)) for row, picture in enumerate(pictures)]

    def _prefill(self, openings: list[list[int]], pixels: list[Tensor]) -> DecodingState:
        pairs = zip(openings, pixels, strict=True)
        keys = [(tuple(ids), picture.numpy().tobytes()) for ids, picture in pairs]
        distinct = list(dict.fromkeys(keys))
        prefixes = [self.embed(openings[i], pixels[i]) for i in map(keys.index, distinct)]
        rows = list(map(distinct.index, keys))
        return DecodingState(self.network.model.language_model, prefixes, rows)

    def _think(self, state: DecodingState, seeds: list[int]) -> list[list[int]]:
        tokenizer, token_sampler = self.processor.tokenizer, TokenSampler(seeds, "thought")
        thoughts: list[list[int]] = [[] for _ in seeds]
        ended: set[int] = set()
        for _ in range(self.sampler.thought_tokens):
            logits = self.network.lm_head(state.hidden)[:, : len(tokenizer)]
            logits[:, tokenizer.image_token_id] = -torch.inf
            tokens = token_sampler.sample(logits, self.sampler.temperature)
            for row, token in enumerate(tokens.tolist()):
                if token in (tokenizer.boi_token_id, tokenizer.eos_token_id):
                    ended.add(row)
                elif row not in ended:
                    thoughts[row].append(token)
            if len(ended) == len(seeds):
                break
            state.advance(self.network.get_input_embeddings()(tokens))
        return thoughts

    def draw(
        self, openings: list[list[int]], pixels: list[Tensor], seeds: list[int]
    ) -> tuple[Tensor, Tensor]:
        """The sampled codes, and the guided logit that each had."""
        preprocessor, guidance = self.preparer(), self.sampler.guidance
        token_sampler = TokenSampler(seeds, "picture")
        copies = 1 if guidance == 1 else 2
        unconditional = list(map(preprocessor.unconditional, openings)) * (copies - 1)
        state = self._prefill(openings + unconditional, pixels * copies)
        codes: list[Tensor] = []
        scores = []
        for step in range(preprocessor.picture_tokens):
            if step:
                embeddings = self.network.prepare_embeddings_for_image_generation(codes[-1])
                state.advance(embeddings.repeat(copies, 1))
            both = self.network.model.generation_head(state.hidden).float().chunk(copies)
            logits = both[-1].lerp(both[0], guidance)
            codes.append(token_sampler.sample(logits, self.sampler.temperature))
            scores.append(logits.gather(1, codes[-1][:, None])[:, 0])
        return torch.stack(codes, dim=1), torch.stack(scores, dim=1)

    def footprint(self, request: Request, target: Reply) -> MemoryFootprint:
        pictures = 3 if self.sampler.source == "both" else 2
        config = self.network.config.text_config
        words = len(request.prompt + (target.thought or "")) // 4 + 15
        tokens = pictures * self.preparer().picture_tokens + words
        return MemoryFootprint(tokens, config.hidden_size, config.num_hidden_layers)
