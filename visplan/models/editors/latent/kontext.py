"""FLUX.1 Kontext dev. Guidance is distilled into it, and is one of its inputs."""

from typing import Any, Literal, Self

import diffusers
import torch
import transformers
from PIL import Image
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from visplan.common.settings import Settings
from visplan.models.byte_tokenizer import END_ID, START_ID, VOCABULARY, byte_tokenizer
from visplan.models.cache import Encoding
from visplan.models.editors.latent import settings
from visplan.models.editors.latent.editor import Context, Grid, LatentEditor, packed, unpacked
from visplan.models.editors.latent.pipeline import ATTENTION_LAYERS

_MLP = [f"{stream}.net.{layer}" for stream in ("ff", "ff_context") for layer in ("0.proj", "2")]


class Architecture(Settings):
    size: Literal["tiny", "12b"] = "tiny"


class Objective(settings.Objective):
    guidance: NonNegativeFloat = 1.0  # the targets of training are unguided


class Sampler(settings.Sampler):
    steps: PositiveInt = 28
    guidance: NonNegativeFloat = 2.5
    prompt_tokens: int = Field(512, ge=1, le=512)


class FluxKontext(LatentEditor):
    architecture_settings, objective_settings, sampler_settings = Architecture, Objective, Sampler
    pipeline_names = ("FluxKontextPipeline",)
    text_encoders = ("text_encoder", "text_encoder_2")
    lora_targets = (*ATTENTION_LAYERS, *_MLP, "proj_mlp", "proj_out")

    @property
    def _uses_negative_prompt(self) -> bool:
        return False

    def _encode_prompt(self, prompt: str, picture: Image.Image) -> Encoding:
        text, pooled, _ = self.pipeline.encode_prompt(
            prompt, device=self.placement.device, max_sequence_length=self.sampler.prompt_tokens
        )
        return {"text": text[0], "pooled": pooled[0]}

    def _prompt_tokens(self, prompt: str, size: tuple[int, int]) -> int:
        return int(self.sampler.prompt_tokens)

    def _encode(self, signed: Tensor) -> Tensor:
        vae = self._vae()
        latents = vae.encode(signed).latent_dist.mode()
        return packed((latents - vae.config.shift_factor) * vae.config.scaling_factor)

    def _decode(self, tokens: Tensor, grid: Grid) -> Tensor:
        vae = self._vae()
        latents = unpacked(tokens, grid) / vae.config.scaling_factor + vae.config.shift_factor
        signed: Tensor = vae.decode(latents).sample
        return signed

    def _transformer_inputs(self, context: Context, training: bool) -> dict[str, Any]:
        text, pooled = (
            torch.stack([it[name] for it in context.prompts]) for name in ("text", "pooled")
        )
        # The first coordinate tells the source, 1, from the picture being drawn, 0.
        places = torch.cartesian_prod(*map(torch.arange, (2, *context.grid)))
        guidance = self.objective.guidance if training else self.sampler.guidance
        return {
            "encoder_hidden_states": text,
            "pooled_projections": pooled,
            "txt_ids": torch.zeros(text.shape[1], 3, device=text.device),
            "img_ids": places.float().to(text.device),
            "guidance": torch.full((len(text),), guidance, device=text.device),
        }

    @classmethod
    def create(cls, architecture: Architecture) -> Self:
        sizes, ends = _SIZES[architecture.size], {"bos_token_id": START_ID, "eos_token_id": END_ID}
        pipeline = diffusers.FluxKontextPipeline(
            transformer=diffusers.FluxTransformer2DModel(
                guidance_embeds=True, **sizes["transformer"]
            ),
            vae=diffusers.AutoencoderKL(
                down_block_types=["DownEncoderBlock2D"] * 4,
                up_block_types=["UpDecoderBlock2D"] * 4,
                use_quant_conv=False,
                use_post_quant_conv=False,
                shift_factor=0.1159,
                **sizes["vae"],
            ),
            text_encoder=transformers.CLIPTextModel(
                transformers.CLIPTextConfig(**ends, **sizes["clip"])
            ),
            tokenizer=byte_tokenizer(template="<s> $A </s>", model_max_length=256),
            text_encoder_2=transformers.T5EncoderModel(
                transformers.T5Config(feed_forward_proj="gated-gelu", **sizes["t5"])
            ),
            tokenizer_2=byte_tokenizer(template="$A </s>"),
            scheduler=diffusers.FlowMatchEulerDiscreteScheduler(
                shift=3.0, use_dynamic_shifting=True
            ),
        )
        return cls(pipeline)


_SIZES: dict[str, dict[str, dict[str, Any]]] = {
    "tiny": {
        "transformer": {
            "num_layers": 1,
            "num_single_layers": 1,
            "num_attention_heads": 4,
            "attention_head_dim": 16,
            "axes_dims_rope": (4, 6, 6),
            "joint_attention_dim": 32,
            "pooled_projection_dim": 16,
            "in_channels": 16,
        },
        "vae": {"block_out_channels": [8] * 4, "norm_num_groups": 2, "scaling_factor": 3.0},
        "clip": {
            "vocab_size": VOCABULARY,
            "hidden_size": 16,
            "intermediate_size": 16,
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
            "max_position_embeddings": 256,
        },
        "t5": {"vocab_size": VOCABULARY, "d_model": 32, "d_ff": 32, "d_kv": 4, "num_layers": 1},
    },
    "12b": {
        "transformer": {},
        "vae": {
            "block_out_channels": [128, 256, 512, 512],
            "layers_per_block": 2,
            "latent_channels": 16,
            "scaling_factor": 0.3611,
        },
        "clip": {
            "hidden_size": 768,
            "intermediate_size": 3072,
            "num_attention_heads": 12,
            "max_position_embeddings": 256,
        },
        "t5": {"d_model": 4096, "d_ff": 10240, "num_heads": 64, "num_layers": 24},
    },
}
