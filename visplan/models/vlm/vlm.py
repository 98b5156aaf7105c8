"""The loss and the sampler of any transformers image-text-to-text model."""

import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional
from transformers.modeling_outputs import BaseModelOutputWithPooling
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES

from visplan.common.files import config_value
from visplan.models.attention import set_attention
from visplan.models.cache import Encoding
from visplan.models.decoding import TokenSampler
from visplan.models.devices import DevicePlacement
from visplan.models.interface import Reply, Request
from visplan.models.model import MemoryFootprint, Sample
from visplan.models.pretrained import LINEAR_PATCHES, TransformersModel
from visplan.models.settings import Attention
from visplan.models.vlm.architectures import Architecture, build
from visplan.models.vlm.chat import PICTURE_INPUTS, Chat, Inputs, Objective, answered
from visplan.models.vlm.pictures import crops
from visplan.models.vlm.sampler import Sampler

# Other architectures may need more of their tower's output than we cache, so they always run it.
_CACHEABLE = ("idefics3", "smolvlm", "qwen3_vl", "qwen3_5", "gemma3", "gemma4", "internvl", "llava")
_PLACEHOLDERS = ("image_token_id", "video_token_id", "audio_token_id")


@dataclass(frozen=True)
class Rollout:
    """A reply that was sampled for reinforcement learning."""

    reply: Reply
    sample: Sample  # the question, with the very tokens that were sampled
    log_probs: Tensor  # of each of those tokens
    entropies: Tensor  # of the distributions that they came from


class Vlm(TransformersModel):
    form = "written"
    may_leave_weights_unused = True
    architecture_settings, objective_settings, sampler_settings = Architecture, Objective, Sampler
    objective: Objective
    sampler: Sampler
    _chat: tuple[Sampler, Chat] | None = None

    def __init__(
        self, network: Any, processor: Any, placement: DevicePlacement | None = None
    ) -> None:
        super().__init__(network, processor, placement)
        if crops(processor):
            self.configure_sampler({"pad_to_square": True})

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        kind = config_value(folder / "config.json", "model_type")
        return kind in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES

    @classmethod
    def create(cls, architecture: Architecture) -> Self:
        return cls(*build(architecture))

    @property
    def has_encoders(self) -> bool:
        is_frozen = self.objective.vision == "frozen"
        # Earlier releases of transformers would take the features without a word, and ignore them.
        takes_features = "mm_encoder_outputs" in inspect.signature(self.network.forward).parameters
        return is_frozen and takes_features and self.network.config.model_type in _CACHEABLE

    @cached_property
    def _language_parts(self) -> tuple[str, ...]:
        parts = self.network.get_decoder(), self.network.get_output_embeddings()
        return tuple(f"{name}." for name, part in self.network.named_modules() if part in parts)

    def is_trained(self, name: str) -> bool:
        if f"{name}.".startswith(self._language_parts):
            return True
        if "audio" in name:  # Gemma 4's third tower, which a puzzle never reaches
            return False
        # LLaVA reads its tower's last layer but one, so the loss does not reach the last.
        config, layer = self.network.config, re.search(r"\.layers\.(\d+)\.", name)
        read = getattr(config, "vision_feature_layer", None)
        if layer and isinstance(read, int) and read < 0:
            unread = int(layer[1]) > config.vision_config.num_hidden_layers + read
            return self.objective.vision == "adapted" and not unread
        return self.objective.vision == "adapted"

    def default_targets(self) -> list[str]:
        head, layer = self.network.get_output_embeddings(), self.network.get_submodule
        return [name for name in self._trained_layers(nn.Linear) if layer(name) is not head]

    def _trained_layers(self, kind: Any = nn.Linear | nn.Conv2d) -> list[str]:
        """Other tools have a convolution there, so they could not load an adapter on that layer."""
        return [name for name in super()._trained_layers(kind) if not name.endswith(LINEAR_PATCHES)]

    def unfreeze(self) -> None:
        """A patch embedding that learns becomes a convolution again, as checkpoints hold it."""
        for name, _ in list(self.network.named_modules()):
            if name.endswith(LINEAR_PATCHES) and self.is_trained(name):
                _restore_convolution(self.network.get_submodule(name.rpartition(".")[0]))
        super().unfreeze()

    def save_processor(self, folder: Path) -> None:
        """Also saves a generation config, with which transformers samples as `answer` does."""
        chat, temperature = self.preparer(), self.sampler.temperature
        chat.processor.save_pretrained(folder)
        sampling = {}
        if temperature:
            sampling = {"do_sample": True, "temperature": temperature, "top_k": 0}
        transformers.GenerationConfig(
            max_new_tokens=self.sampler.max_tokens,
            eos_token_id=chat.stop_ids,
            pad_token_id=chat.pad_id,
            suppress_tokens=self.spare_ids() or None,
            **sampling,
        ).save_pretrained(folder)

    def spare_ids(self) -> list[int]:
        """Returns the rows of the embedding table that stand for no token."""
        rows = self.network.config.get_text_config().vocab_size
        return list(range(self.preparer().vocab_size, rows))

    def preparer(self) -> Chat:
        if self._chat is None or self._chat[0] != self.sampler:
            stops = self.network.generation_config.eos_token_id
            stop_ids = stops if isinstance(stops, list) else [stops]
            text_config = self.network.config.get_text_config()
            context_length = getattr(text_config, "max_position_embeddings", None)
            self._chat = self.sampler, Chat(self.processor, self.sampler, stop_ids, context_length)
        return self._chat[1]

    def _features(self, inputs: Inputs) -> Encoding:
        def encode() -> Encoding:
            was_training = self.training
            try:
                return _vision_features(self.network.eval(), inputs)
            finally:
                self.network.train(was_training)

        picture = (value for name, value in inputs.items() if name.startswith(PICTURE_INPUTS))
        return self.cache.get(encode, "features", *picture)

    def precompute(self, sample: Sample) -> None:
        self.to(self.placement.device)._features(sample.tensors)

    def _batch(self, items: Sequence[Inputs], pad_left: bool) -> dict[str, Any]:
        cached = {}
        if self.has_encoders:
            features = list(map(self._features, items))
            cached["mm_encoder_outputs"] = _encoder_outputs(features, self.device)
            names = [name for name in items[0] if not name.startswith("pixel_")]
            items = [{name: item[name] for name in names} for item in items]
        return cached | {
            name: value.to(self.device, self.placement.dtype if value.is_floating_point() else None)
            for name, value in self.preparer().batch(items, pad_left).items()
        }

    def answer_logits(self, samples: Sequence[Sample]) -> tuple[Tensor, Tensor]:
        """The logits of the answers' tokens alone, and those tokens."""
        inputs = self._batch([sample.tensors for sample in samples], pad_left=False)
        # Indices, because picking by a mask would make the host wait for the GPU.
        ids, spans = inputs["input_ids"], []
        for row, sample in enumerate(samples):
            end = row * ids.shape[1] + sample.tensors["input_ids"].shape[1]
            spans.append(torch.arange(end - int(sample.weight), end))
        places = torch.cat(spans).to(self.device)
        # A hook, so that whatever the model does to its logits afterwards is still done.
        hook = self.network.get_output_embeddings().register_forward_pre_hook
        with hook(lambda _, given: given[0].flatten(0, 1).index_select(0, places - 1)[None]):
            logits = self.network(**inputs, use_cache=False).logits
        return logits[0].float(), ids.flatten()[places]

    def forward(self, samples: Sequence[Sample], step_seed: int) -> Tensor:
        """Cross-entropy, unless the samples bring a `loss` of their own, as those of GRPO do."""
        if "loss" not in samples[0].details:
            return functional.cross_entropy(*self.answer_logits(samples), reduction="sum")
        log_probs = self.log_probs(samples, samples[0].details["temperature"])
        losses = (
            sample.details["loss"](own) for sample, own in zip(samples, log_probs, strict=True)
        )
        return torch.stack(list(losses)).sum()

    def log_probs(self, samples: Sequence[Sample], temperature: float) -> Sequence[Tensor]:
        """Of each sample's reply tokens, under the distribution that `roll_out` samples from."""
        logits, tokens = self.answer_logits(samples)
        scaled = self._policy_logits(logits, temperature)
        each = -functional.cross_entropy(scaled, tokens, reduction="none")
        return torch.split(each, [int(sample.weight) for sample in samples])

    def _policy_logits(self, logits: Tensor, temperature: float) -> Tensor:
        """A reply with a picture's placeholder in it could not be read back for training."""
        logits = logits[:, : self.preparer().vocab_size].float() / temperature
        ids = [getattr(self.network.config, name, None) for name in _PLACEHOLDERS]
        barred = [id_ for id_ in ids if id_ is not None and id_ < logits.shape[1]]
        return logits.index_fill_(1, logits.new_tensor(barred, dtype=torch.long), -torch.inf)

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        chat, temperature = self.preparer(), self.sampler.temperature
        token_sampler = TokenSampler([request.seed for request in requests], "reply")

        def choose(logits: Tensor) -> Tensor:
            return token_sampler.sample(logits[:, : chat.vocab_size], temperature)

        rows = self._generate(requests, list(map(chat.question, requests)), choose)
        return list(map(chat.reply, rows))

    def roll_out(self, requests: Sequence[Request], temperature: float) -> list[Rollout]:
        """As `answer`, with all that it takes to learn from each reply."""
        chat, log_probs, entropies = self.preparer(), [], []
        token_sampler = TokenSampler([request.seed for request in requests], "reply")

        def choose(logits: Tensor) -> Tensor:
            every = self._policy_logits(logits, temperature).log_softmax(dim=1)
            chosen = token_sampler.sample(every, temperature=1)
            log_probs.append(every.gather(1, chosen[:, None])[:, 0])
            entropies.append(torch.special.entr(every.exp()).sum(dim=1))
            return chosen

        # A group's replies share one picture and one prompt, which are processed once.
        distinct = {(id(request.image), request.prompt): request for request in requests}
        processed = {key: chat.question(request) for key, request in distinct.items()}
        questions = [processed[id(request.image), request.prompt] for request in requests]
        rows = self._generate(requests, questions, choose)
        by_row = (torch.stack(steps, dim=1).cpu() for steps in (log_probs, entropies))
        return [
            Rollout(chat.reply(ids), answered(question, ids), own[: len(ids)], spread[: len(ids)])
            for question, ids, own, spread in zip(questions, rows, *by_row, strict=True)
        ]

    @torch.no_grad()
    def _generate(
        self,
        requests: Sequence[Request],
        questions: Sequence[Inputs],
        choose: Callable[[Tensor], Tensor],
    ) -> list[list[int]]:
        """Each reply's tokens, up to and with its end token. `choose` picks them from logits."""
        chat, sampler = self.preparer(), self.sampler
        inputs = self._batch(questions, pad_left=True)
        limits = [
            sampler.thought_tokens if asked.think else sampler.max_tokens for asked in requests
        ]

        def only_chosen(_ids: Tensor, logits: Tensor) -> Tensor:
            return torch.full_like(logits, -torch.inf).scatter(1, choose(logits)[:, None], 0)

        # Ours is the only sampler, whatever top_k or penalty the model comes with.
        own = self.network.generation_config
        self.network.generation_config = transformers.GenerationConfig(
            max_new_tokens=max(limits), eos_token_id=chat.stop_ids, pad_token_id=chat.pad_id
        )
        try:
            with self.mixed_precision():
                # Under FSDP, transformers would have all processes meet after every token. Each has
                # the whole model here, and its own number of batches.
                output = self.network.generate(
                    **inputs, logits_processor=[only_chosen], use_cache=True, synced_gpus=False
                )
        finally:
            self.network.generation_config = own
        rows = output[:, inputs["input_ids"].shape[1] :].tolist()
        return [_until(chat.stop_ids, row[:limit]) for row, limit in zip(rows, limits, strict=True)]

    def use_attention(self, attention: Attention) -> None:
        set_attention(self.network, "transformers", attention, self.placement.device.type)

    def footprint(self, request: Request, target: Reply) -> MemoryFootprint:
        tokens = self.preparer()(request, target).tensors["input_ids"].shape[1]
        width = self.network.config.get_text_config().hidden_size
        return MemoryFootprint(tokens, width, len(self.blocks()))


def _restore_convolution(embedding: Any) -> None:
    """Undoes transformers' replacement of a patch embedding's convolution by a linear layer."""
    linear, kernel = embedding.linear_proj, embedding.proj_kernel_size
    channels = embedding.proj_in_channels, linear.out_features
    embedding.proj = nn.Conv3d(*channels, kernel, stride=kernel, bias=False, device="meta")
    embedding.proj.weight = nn.Parameter(linear.weight.data.view_as(embedding.proj.weight))
    embedding.proj.bias = linear.bias
    del embedding.linear_proj
    embedding.__class__ = type(embedding).__bases__[-1]


def _until(stop_ids: Sequence[int], ids: list[int]) -> list[int]:
    return ids[: next((count for count, id_ in enumerate(ids, 1) if id_ in stop_ids), None)]


def _vision_features(network: Any, inputs: Inputs) -> Encoding:
    """The vision tower's output for one picture, as flat tensors."""
    encoder = network.base_model.get_image_features
    wanted = inspect.signature(encoder).parameters
    given = {name: value.to(network.device) for name, value in inputs.items() if name in wanted}
    given["pixel_values"] = given["pixel_values"].to(network.dtype)
    output = encoder(**given, return_dict=True)
    pooled, levels = output.pooler_output, getattr(output, "deepstack_features", None) or []
    kept = {"stacked": pooled} if torch.is_tensor(pooled) else {"listed": torch.cat(list(pooled))}
    return kept | {f"level {i:02}": torch.cat(list(level)) for i, level in enumerate(levels)}


def _encoder_outputs(encodings: Sequence[Encoding], device: torch.device) -> dict[str, Any]:
    """The `mm_encoder_outputs` that a model takes in place of pixels."""
    parts = {name: [each[name].to(device) for each in encodings] for name in sorted(encodings[0])}
    pooled = parts["listed"] if "listed" in parts else torch.cat(parts["stacked"])
    output = BaseModelOutputWithPooling(pooler_output=pooled)
    levels = [tensors for name, tensors in parts.items() if name.startswith("level")]
    if levels:
        output["deepstack_features"] = levels
    return {"image": output}
