"""Qwen-Image-2.1. The source's latents stand inside the prompt, where its vision tokens were."""

from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import diffusers
import torch
import transformers
from diffusers.models.transformers.transformer_qwenimage21 import QwenImage21KVCache
from einops import rearrange
from PIL import Image
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor
from torch.nn import functional

from visplan.common.errors import UserError
from visplan.common.settings import Settings
from visplan.models.cache import Encoding
from visplan.models.devices import DevicePlacement
from visplan.models.editors.canvas import Grid
from visplan.models.editors.latent import qwen_encoder, stock_pipeline
from visplan.models.editors.latent.editor import LatentEditor, Velocity
from visplan.models.editors.latent.encoders import Conditioning
from visplan.models.editors.latent.qwen import latent_statistics
from visplan.models.editors.latent.settings import Sampler
from visplan.models.prompts import template_ids
from visplan.models.random_init import QWEN_VL_TOKENS, byte_tokenizer, sizes_of
from visplan.models.settings import Attention

_CHAT = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content[0].text }}<|im_end|>\n{% endfor %}"  # noqa: E501
_LATENTS_PER_SLOT = 4  # each of the text encoder's picture tokens stands for 2×2 latents
_TURBO_TIMESTEPS = [1.0, 0.978453, 0.95418, 0.926626, 0.89508, 0.845148, 0.704534, 0.414568]


class Architecture(Settings):
    size: Literal["tiny", "7b"] = "tiny"
    distilled: bool = False


class Qwen21Sampler(Sampler):
    steps: PositiveInt = 40
    guidance: NonNegativeFloat = 1.0  # its makers sample without classifier-free guidance


class QwenImage21(LatentEditor):
    """The base model, and Turbo, which is distilled to eight fixed timesteps."""

    architecture_settings, sampler_settings = Architecture, Qwen21Sampler
    pipeline_names = ("QwenImage21Pipeline",)
    lora_targets = ("to_q", "to_k", "to_v", "to_out.0", "img_mlp.proj", "gate_layer", "img_mlp.out")
    prompt_sees_picture = True

    def __init__(
        self, pipeline: Any, folder: Path | None = None, placement: DevicePlacement | None = None
    ) -> None:
        super().__init__(pipeline, folder, placement)
        if pipeline.config.sample_sigmas:
            self.configure_sampler({"steps": len(pipeline.config.sample_sigmas)})

    @property
    def negative_prompt(self) -> str:
        return " "

    @property
    def _tokenizer(self) -> Any:
        return self.pipeline.processor.tokenizer

    def _unshifted_timesteps(self) -> list[float]:
        own = list(self.pipeline.config.sample_sigmas or ())
        return own if len(own) == self.sampler.steps else super()._unshifted_timesteps()

    def _encode_prompts(
        self, prompts: Sequence[str], pictures: Sequence[Image.Image]
    ) -> list[Encoding]:
        encoder, template = self.pipeline.text_encoder.model, self.pipeline.prompt_template_ti2i
        prompts = [prompt or self.negative_prompt for prompt in prompts]
        # The transformer was trained on the hidden states before the last norm.
        with encoder.language_model.norm.register_forward_hook(lambda _, given, __: given[0]):
            rows = qwen_encoder.encode(self.pipeline, template, prompts, pictures)
        turn_id = self.pipeline.processor.tokenizer.convert_tokens_to_ids("<|im_start|>")
        encodings = []
        for ids, states in rows:
            user_turn, picture_id = ids.index(turn_id, 1), encoder.config.image_token_id
            start = ids.index(picture_id)
            end = start + ids.count(picture_id)
            encodings.append({"opening": states[user_turn:start], "text": states[end:]})
        return encodings

    def _estimate_prompt_tokens(self, prompt: str, size: tuple[int, int]) -> int:
        return len(prompt) // 4 + 15

    @property
    def _token_px(self) -> int:
        return int(self.pipeline.vae_scale_factor)

    def _vae_encode(self, pictures: Tensor) -> Tensor:
        opaque = functional.pad(pictures, (0, 0, 0, 0, 0, 1), value=1)  # the VAE takes RGBA
        latents = self._vae().encode(opaque[:, :, None]).latent_dist.mode()[:, :, 0]
        mean, deviation = latent_statistics(self.pipeline.vae, latents)
        normalised: Tensor = (latents - mean) / deviation
        return rearrange(normalised, "picture c y x -> (picture y x) c")

    def _vae_decode(self, tokens: Tensor, grid: Grid) -> Tensor:
        mean, deviation = latent_statistics(self.pipeline.vae, tokens)
        latents = rearrange(tokens, "(b y x) c -> b c y x", y=grid[0], x=grid[1])
        video: Tensor = self._vae().decode((latents * deviation + mean)[:, :, None]).sample
        return video[:, :, 0]

    def _draw_noise(self, grid: Grid, generator: torch.Generator) -> Tensor:
        noise = torch.randn((self.network.config.in_channels, *grid), generator=generator)
        return rearrange(noise, "c y x -> (y x) c")

    def use_attention(self, attention: Attention) -> None:
        # diffusers would ignore the choice in training, and in the first step of sampling.
        if attention != "sdpa":
            raise UserError(f"Qwen-Image-2.1 has no {attention} attention. Leave that setting out.")

    def _batch_key(self, pixels: Tensor, prompt: str) -> Hashable:
        # diffusers counts a prompt's padding into the answer's RoPE position, so in a padded batch
        # a drawing would depend on the other prompts. Prompts of one length need no padding.
        template = self.pipeline.prompt_template_ti2i.format
        ids = template_ids(self._tokenizer, template, prompt or self.negative_prompt)
        return pixels.shape, len(ids)

    def _transformer_inputs(self, conditioning: Conditioning, training: bool) -> dict[str, Any]:
        """The sequence is the template's opening, the source, the prompt and the answer.

        An estimate stands before the answer. `img_mask` marks the slots that latents will fill.
        """
        opening = torch.stack([prompt["opening"] for prompt in conditioning.prompts])
        text = torch.stack([prompt["text"] for prompt in conditioning.prompts])
        batch_size, _, width = text.shape
        slots = conditioning.source.shape[1] // _LATENTS_PER_SLOT
        empty_slots = text.new_zeros(batch_size, slots, width)

        embeddings = [opening, empty_slots, text]
        is_slot = [False] * opening.shape[1] + [True] * slots + [False] * text.shape[1]
        if conditioning.estimate is not None:
            embeddings.append(empty_slots)
            is_slot += [True] * slots
        is_slot += [True] * slots  # the transformer appends the answer's slots itself
        shapes = [(1, *conditioning.grid)] * (1 + len(conditioning.references))
        return {
            "encoder_hidden_states": torch.cat(embeddings, dim=1),
            "img_mask": torch.tensor([is_slot] * batch_size, device=text.device),
            "img_shapes": [shapes] * batch_size,
        }

    def velocity(self, conditioning: Conditioning, training: bool) -> Velocity:
        """In sampling, the first step caches the keys and values of all but the answer."""
        inputs = self._transformer_inputs(conditioning, training)
        is_prefix_fixed = self.network.config.causal_condition and conditioning.estimate is None
        if is_prefix_fixed and not training:
            cache = QwenImage21KVCache(len(self.blocks()))
            inputs |= {"kv_cache": cache, "kv_cache_mode": "extract"}

        def predict(noisy: Tensor, times: Tensor) -> Tensor:
            noisy = noisy.to(conditioning.source.dtype)
            tokens = torch.cat([*conditioning.references, noisy], dim=1)
            output: Tensor = self.network(hidden_states=tokens, timestep=times, **inputs).sample
            if "kv_cache" in inputs:
                inputs["kv_cache_mode"] = "cached"
            return output[:, -noisy.shape[1] :].float()

        return predict

    @classmethod
    def _stock_call(cls, sampler: Any) -> stock_pipeline.StockCall:
        return stock_pipeline.qwen_image_21(sampler)

    @classmethod
    def create(cls, architecture: Architecture) -> Self:
        sizes, distilled = sizes_of("qwen-image-2.1", architecture.size), architecture.distilled
        tokenizer = byte_tokenizer(["<|im_start|>", "<|im_end|>", *QWEN_VL_TOKENS.values()])
        ids = {f"{name}_id": tokenizer.vocab[token] for name, token in QWEN_VL_TOKENS.items()}
        config = transformers.Qwen3VLConfig(
            text_config=sizes["text"], vision_config=sizes["vision"], **ids
        )
        processor = transformers.Qwen3VLProcessor(
            transformers.Qwen2VLImageProcessor(**sizes["pictures"]),
            tokenizer,
            transformers.Qwen3VLVideoProcessor(),
            chat_template=_CHAT,
        )
        schedule = {} if distilled else sizes["scheduler"]
        pipeline = diffusers.QwenImage21Pipeline(
            transformer=diffusers.QwenImage21Transformer2DModel(**sizes["transformer"]),
            vae=diffusers.AutoencoderKLQwenImage21(**sizes["vae"]),
            text_encoder=transformers.Qwen3VLForConditionalGeneration(config),
            processor=processor,
            scheduler=diffusers.FlowMatchEulerDiscreteScheduler(**schedule),
            sample_sigmas=_TURBO_TIMESTEPS if distilled else None,
        )
        return cls(pipeline)
