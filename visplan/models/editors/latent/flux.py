"""FLUX.1 Kontext and FLUX.2 klein."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

import diffusers
import torch
import transformers
from diffusers.pipelines.flux2.pipeline_flux2_klein import compute_empirical_mu
from einops import rearrange
from PIL import Image
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from visplan.common.errors import UserError
from visplan.common.settings import Settings
from visplan.models.cache import Encoding
from visplan.models.devices import DevicePlacement
from visplan.models.editors.canvas import Grid, packed, unpacked
from visplan.models.editors.encoding import on_device
from visplan.models.editors.latent import stock_pipeline
from visplan.models.editors.latent.editor import ATTENTION_LAYERS, LatentEditor
from visplan.models.editors.latent.encoders import Conditioning
from visplan.models.editors.latent.settings import Objective, Sampler
from visplan.models.prompts import (
    STRICT_PROMPTS_HINT,
    StrictPrompts,
    check_spelling,
    escaped,
    look_alikes,
    quoted,
    respelled,
    template_ids,
)
from visplan.models.random_init import byte_tokenizer, flux_vae, sizes_of

_MLP = [f"{stream}.net.{layer}" for stream in ("ff", "ff_context") for layer in ("0.proj", "2")]
_MOST_PROMPT_TOKENS = 512
_SOURCE_COORDINATE = 10
_KLEIN_TEXT_LAYERS = (9, 18, 27)
_CHAT = "<|im_start|>user\n{{ messages[0].content }}<|im_end|>\n<|im_start|>assistant\n"


class FluxSampler(Sampler):
    prompt_tokens: int = Field(_MOST_PROMPT_TOKENS, ge=1, le=_MOST_PROMPT_TOKENS)  # with padding
    strict_prompts: StrictPrompts = True


class _FluxEditor(LatentEditor):
    """Both families pad every prompt to `sampler.prompt_tokens`."""

    def _check_length(self, prompt: str, tokens: int) -> None:
        limit = self.sampler.prompt_tokens
        if tokens <= limit or not self.sampler.strict_prompts:
            return
        remedy = "Shorten it"
        if tokens <= _MOST_PROMPT_TOKENS:
            remedy += ", or raise that setting"
        raise UserError(
            f"The prompt {quoted(prompt)} is {tokens} tokens long, and the limit is {limit} "
            f"(sampler.prompt_tokens). {remedy}. {STRICT_PROMPTS_HINT}"
        )

    def _prompt_cache_key(self, prompt: str) -> list[str]:
        return [str(self.sampler.prompt_tokens)]

    def _estimate_prompt_tokens(self, prompt: str, size: tuple[int, int]) -> int:
        return int(self.sampler.prompt_tokens)


def _token_ids(tokenizer: Any, texts: Sequence[str], **options: Any) -> list[list[int]]:
    """Returns ids with the tokenizer's own start and end tokens. Those in a text stay text."""
    texts = [escaped(tokenizer, text) for text in texts]
    return list(tokenizer(texts, split_special_tokens=True, verbose=False, **options).input_ids)


def _padded_ids(tokenizer: Any, texts: Sequence[str], length: int) -> Tensor:
    options = {"padding": "max_length", "max_length": length, "truncation": True}
    return torch.tensor(_token_ids(tokenizer, texts, **options))


def _scheduler() -> Any:
    return diffusers.FlowMatchEulerDiscreteScheduler(shift=3.0, use_dynamic_shifting=True)


class KontextArchitecture(Settings):
    size: Literal["tiny", "small", "12b"] = "tiny"


class KontextObjective(Objective):
    guidance: NonNegativeFloat = 1.0  # the targets of training are unguided


class KontextSampler(FluxSampler):
    steps: PositiveInt = 28
    guidance: NonNegativeFloat = 2.5
    respell: bool = True  # whether T5 gets look-alikes for the characters that it lacks


class FluxKontext(_FluxEditor):
    """Guidance is distilled into it, and is one of its inputs."""

    architecture_settings = KontextArchitecture
    objective_settings, sampler_settings = KontextObjective, KontextSampler
    pipeline_names = ("FluxKontextPipeline",)
    text_encoders = ("text_encoder", "text_encoder_2")
    lora_targets = (*ATTENTION_LAYERS, *_MLP, "proj_mlp", "proj_out")

    @property
    def _tokenizer(self) -> Any:
        return self.pipeline.tokenizer_2

    @property
    def _uses_negative_prompt(self) -> bool:
        return False

    def _for_t5(self, prompt: str) -> str:
        return respelled(self.pipeline.tokenizer_2, prompt) if self.sampler.respell else prompt

    def _prompt_cache_key(self, prompt: str) -> list[str]:
        key = super()._prompt_cache_key(prompt)
        text = self._for_t5(prompt)
        if text != prompt:
            key.append(text)
        return key

    def _encode_prompts(
        self, prompts: Sequence[str], pictures: Sequence[Image.Image]
    ) -> list[Encoding]:
        pipeline, device = self.pipeline, self.placement.device
        t5 = pipeline.tokenizer_2
        texts = [self._for_t5(prompt) for prompt in prompts]
        for prompt, ids in zip(prompts, _token_ids(t5, texts), strict=True):
            self._check_length(prompt, len(ids))
            if self.sampler.strict_prompts:
                # A model with `respell: false` was trained on <unk> in place of the look-alikes.
                check_spelling(t5, prompt, look_alikes(t5, prompt), STRICT_PROMPTS_HINT)
        t5_ids = _padded_ids(t5, texts, self.sampler.prompt_tokens)
        # CLIP gives only a pooled summary of the prompt's start, and the publisher's pipeline cuts
        # its text in the same way. T5 reads all of the prompt, so nothing is lost.
        clip_ids = _padded_ids(pipeline.tokenizer, prompts, pipeline.tokenizer_max_length)
        # As in FLUX's own code, neither encoder masks the padding.
        states = pipeline.text_encoder_2(on_device(t5_ids, device)).last_hidden_state
        pooled = pipeline.text_encoder(on_device(clip_ids, device)).pooler_output
        return [{"text": own, "pooled": whole} for own, whole in zip(states, pooled, strict=True)]

    @classmethod
    def _stock_call(cls, sampler: Any) -> stock_pipeline.StockCall:
        return stock_pipeline.flux_kontext(sampler)

    def _vae_encode(self, pictures: Tensor) -> Tensor:
        vae = self._vae()
        latents = vae.encode(pictures).latent_dist.mode()
        return packed((latents - vae.config.shift_factor) * vae.config.scaling_factor)

    def _vae_decode(self, tokens: Tensor, grid: Grid) -> Tensor:
        vae = self._vae()
        latents = unpacked(tokens, grid) / vae.config.scaling_factor + vae.config.shift_factor
        pictures: Tensor = vae.decode(latents).sample
        return pictures

    def _transformer_inputs(self, conditioning: Conditioning, training: bool) -> dict[str, Any]:
        text = torch.stack([prompt["text"] for prompt in conditioning.prompts])
        # The first coordinate is 0 for the picture being drawn, and counts the references from 1.
        pictures = 1 + len(conditioning.references)
        places = torch.cartesian_prod(*map(torch.arange, (pictures, *conditioning.grid)))
        guidance = self.objective.guidance if training else self.sampler.guidance
        return {
            "encoder_hidden_states": text,
            "pooled_projections": torch.stack(
                [prompt["pooled"] for prompt in conditioning.prompts]
            ),
            "txt_ids": torch.zeros(text.shape[1], 3, device=text.device),
            "img_ids": on_device(places.float(), text.device),
            "guidance": torch.full((len(text),), guidance, device=text.device),
        }

    @classmethod
    def create(cls, architecture: KontextArchitecture) -> Self:
        sizes = sizes_of("flux-kontext", architecture.size)
        pipeline = diffusers.FluxKontextPipeline(
            transformer=diffusers.FluxTransformer2DModel(**sizes["transformer"]),
            vae=flux_vae(**sizes["vae"]),
            text_encoder=transformers.CLIPTextModel(transformers.CLIPTextConfig(**sizes["clip"])),
            tokenizer=byte_tokenizer(template="<s> $A </s>", model_max_length=256),
            text_encoder_2=transformers.T5EncoderModel(transformers.T5Config(**sizes["t5"])),
            tokenizer_2=byte_tokenizer(template="$A </s>"),
            scheduler=_scheduler(),
        )
        return cls(pipeline)


class KleinArchitecture(Settings):
    size: Literal["tiny", "small", "4b", "9b"] = "tiny"
    distilled: bool = False


class Flux2Klein(_FluxEditor):
    """The base models, and those distilled to four steps without classifier-free guidance."""

    architecture_settings, sampler_settings = KleinArchitecture, FluxSampler
    pipeline_names = ("Flux2KleinPipeline",)
    lora_targets = (*ATTENTION_LAYERS, "linear_in", "linear_out", "to_qkv_mlp_proj", "attn.to_out")

    def __init__(
        self, pipeline: Any, folder: Path | None = None, placement: DevicePlacement | None = None
    ) -> None:
        super().__init__(pipeline, folder, placement)
        # Its own pipeline never enlarges a picture.
        self.configure_sampler({"resolution": None, "max_resolution": 1024})
        if pipeline.config.is_distilled:
            self.configure_sampler({"steps": 4, "guidance": 1.0})

    def _encode_prompts(
        self, prompts: Sequence[str], pictures: Sequence[Image.Image]
    ) -> list[Encoding]:
        tokenizer, length = self.pipeline.tokenizer, self.sampler.prompt_tokens

        def template(text: str) -> Any:
            options = {"tokenize": False, "add_generation_prompt": True, "enable_thinking": False}
            return tokenizer.apply_chat_template([{"role": "user", "content": text}], **options)

        rows = [template_ids(tokenizer, template, prompt) for prompt in prompts]
        for prompt, row in zip(prompts, rows, strict=True):
            self._check_length(prompt, len(row))
        ids = {"input_ids": [row[:length] for row in rows]}
        given = tokenizer.pad(ids, padding="max_length", max_length=length, return_tensors="pt")
        inputs = {name: on_device(value, self.placement.device) for name, value in given.items()}
        encoder = self.pipeline.text_encoder.model  # without the head, whose logits go unused
        layers = encoder(**inputs, output_hidden_states=True, use_cache=False).hidden_states
        joined = torch.cat([layers[number] for number in _KLEIN_TEXT_LAYERS], dim=-1)
        return [{"text": states} for states in joined]

    @classmethod
    def _stock_call(cls, sampler: Any) -> stock_pipeline.StockCall:
        return stock_pipeline.flux2_klein(sampler)

    def _template_words(self) -> list[str]:
        return ["user\n", "assistant"]

    def _statistics(self) -> tuple[Tensor, Tensor]:
        vae = self._vae()
        return vae.bn.running_mean, (vae.bn.running_var + vae.config.batch_norm_eps).sqrt()

    def _vae_encode(self, pictures: Tensor) -> Tensor:
        mean, deviation = self._statistics()
        tokens = packed(self._vae().encode(pictures).latent_dist.mode())
        return ((tokens - mean) / deviation).to(pictures.dtype)

    def _vae_decode(self, tokens: Tensor, grid: Grid) -> Tensor:
        mean, deviation = self._statistics()
        latents = unpacked(tokens * deviation + mean, grid).to(tokens.dtype)
        pictures: Tensor = self._vae().decode(latents).sample
        return pictures

    def _draw_noise(self, grid: Grid, generator: torch.Generator) -> Tensor:
        noise = torch.randn((self.network.config.in_channels, *grid), generator=generator)
        return rearrange(noise, "c y x -> (y x) c")

    def log_shift(self, tokens: int) -> float:
        return float(compute_empirical_mu(tokens, self.sampler.steps))

    def _transformer_inputs(self, conditioning: Conditioning, training: bool) -> dict[str, Any]:
        text = torch.stack([prompt["text"] for prompt in conditioning.prompts])
        # The four coordinates are the picture, the row, the column and the place in the prompt.
        pictures = 1 + len(conditioning.references)
        places = torch.cartesian_prod(*map(torch.arange, (pictures, *conditioning.grid, 1)))
        places[:, 0] *= _SOURCE_COORDINATE
        words = torch.cartesian_prod(*map(torch.arange, (1, 1, 1, text.shape[1])))
        return {
            "encoder_hidden_states": text,
            "txt_ids": on_device(words, text.device),
            "img_ids": on_device(places, text.device),
            "guidance": None,
        }

    @classmethod
    def create(cls, architecture: KleinArchitecture) -> Self:
        sizes = sizes_of("flux2-klein", architecture.size)
        vae = diffusers.AutoencoderKLFlux2(**sizes["vae"])
        # A random encoder's latents are small, and these scale them.
        vae.bn.running_mean.normal_(0, 0.05)
        vae.bn.running_var.uniform_(0.02, 0.1)
        pipeline = diffusers.Flux2KleinPipeline(
            transformer=diffusers.Flux2Transformer2DModel(**sizes["transformer"]),
            vae=vae,
            text_encoder=transformers.Qwen3ForCausalLM(transformers.Qwen3Config(**sizes["text"])),
            tokenizer=byte_tokenizer(["<|im_start|>", "<|im_end|>"], chat_template=_CHAT),
            scheduler=_scheduler(),
            is_distilled=architecture.distilled,
        )
        return cls(pipeline)
