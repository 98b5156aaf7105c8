"""Qwen-Image-Edit, and its later releases 2509 and 2511. Its text encoder also sees the picture."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

import diffusers
import torch
import transformers
from diffusers.pipelines.qwenimage import pipeline_qwenimage_edit_plus as plus
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from visplan.common.settings import Settings
from visplan.models.cache import Encoding
from visplan.models.devices import DevicePlacement
from visplan.models.editors.canvas import Grid, packed, unpacked
from visplan.models.editors.encoding import on_device
from visplan.models.editors.latent import qwen_encoder
from visplan.models.editors.latent.editor import ATTENTION_LAYERS, Context, LatentEditor, Sampler
from visplan.models.editors.latent.qwen_transformers import use_fusable_rope
from visplan.models.random_init import QWEN_VL_TOKENS, byte_tokenizer, sizes_of

_MLP = [f"{stream}_mlp.net.{layer}" for stream in ("img", "txt") for layer in ("0.proj", "2")]
_TEXT_OUTPUT = ("attn.add_q_proj", "attn.norm_added_q", "attn.to_add_out", "txt_mlp")
_VISION_TOKEN_PX = 28
_NUMBERED_PICTURE = "Picture 1: <|vision_start|><|image_pad|><|vision_end|>"

_STOCK_SIZE = """\
# The pipeline would scale the puzzle to 1024² pixels.
module = inspect.getmodule(type(pipeline))
if hasattr(module, "VAE_IMAGE_SIZE"):
    module.VAE_IMAGE_SIZE = width * height
else:
    module.calculate_dimensions = lambda *_: (width, height, None)
"""
_STOCK_POSITIONS = """\
# Without this, the text encoder gives picture tokens 1-D positions in place of M-RoPE.
def mark_pictures(encoder, args, kwargs):
    is_picture = kwargs["input_ids"] == encoder.config.image_token_id
    return args, kwargs | {"mm_token_type_ids": is_picture.int()}
pipeline.text_encoder.register_forward_pre_hook(mark_pictures, with_kwargs=True)
"""
_STOCK_1D = (
    "# It was trained with 1-D positions for picture tokens, as diffusers 0.43 gives them.\n"
)


class Architecture(Settings):
    size: Literal["tiny", "small", "20b"] = "tiny"
    release: Literal["first", "2509", "2511"] = "first"


class QwenSampler(Sampler):
    mrope: bool = True  # false gives the text encoder 1-D positions, as diffusers 0.43 does


class QwenImageEdit(LatentEditor):
    architecture_settings, sampler_settings = Architecture, QwenSampler
    pipeline_names = ("QwenImageEditPipeline", "QwenImageEditPlusPipeline")
    lora_targets = (*ATTENTION_LAYERS, *_MLP)
    negative_prompt = " "
    prompt_sees_picture = True
    _stock_estimate = (
        'inputs["img_shapes"] = [[*shapes, shapes[0]] for shapes in inputs["img_shapes"]]\n'
        'inputs["hidden_states"] = torch.cat([given, estimate.to(given)], dim=1)\n'
    )

    def __init__(
        self, pipeline: Any, folder: Path | None = None, placement: DevicePlacement | None = None
    ) -> None:
        super().__init__(pipeline, folder, placement)
        use_fusable_rope(self.network)

    def _template_words(self) -> list[str]:
        # The pipeline drops the template's first 64 tokens, so it needs about one token a word.
        return re.findall(r" ?\w+", self.pipeline.prompt_template_encode)

    def is_trained(self, name: str) -> bool:
        last = f"transformer_blocks.{len(self.network.transformer_blocks) - 1}."
        return not name.startswith(tuple(last + part for part in _TEXT_OUTPUT))

    def _vision_size(self, size: tuple[int, int]) -> tuple[int, int]:
        """The later releases show the text encoder a small copy."""
        if isinstance(self.pipeline, plus.QwenImageEditPlusPipeline):
            size = plus.calculate_dimensions(plus.CONDITION_IMAGE_SIZE, size[0] / size[1])
        return size

    def _encode_prompts(
        self, prompts: Sequence[str], pictures: Sequence[Image.Image]
    ) -> list[Encoding]:
        pipeline, (width, height) = self.pipeline, self._vision_size(pictures[0].size)
        shown = [pipeline.image_processor.resize(picture, height, width) for picture in pictures]
        template = pipeline.prompt_template_encode
        if isinstance(pipeline, plus.QwenImageEditPlusPipeline):
            template = template.format(_NUMBERED_PICTURE + "{}")
        rows = qwen_encoder.encode(pipeline, template, prompts, shown, self.sampler.mrope)
        return [{"text": states[pipeline.prompt_template_encode_start_idx :]} for _, states in rows]

    def _encoding_variant(self, prompt: str) -> list[str]:
        return ["mrope"] if self.sampler.mrope else []

    @classmethod
    def _stock_call(cls, sampler: Any) -> tuple[str, list[str]]:
        setup = (
            "import inspect\n" + _STOCK_SIZE + (_STOCK_POSITIONS if sampler.mrope else _STOCK_1D)
        )
        return setup, [f"true_cfg_scale={sampler.guidance}", 'negative_prompt=" "']

    def _prompt_tokens(self, prompt: str, size: tuple[int, int]) -> int:
        rows, columns = (round(side / _VISION_TOKEN_PX) for side in self._vision_size(size))
        return rows * columns + len(prompt) // 4 + 10

    def _encode(self, signed: Tensor) -> Tensor:
        latents = self._vae().encode(signed[:, :, None]).latent_dist.mode()[:, :, 0]
        mean, deviation = latent_statistics(self.pipeline.vae, latents)
        return packed((latents - mean) / deviation)

    def _decode(self, tokens: Tensor, grid: Grid) -> Tensor:
        mean, deviation = latent_statistics(self.pipeline.vae, tokens)
        latents = unpacked(tokens, grid) * deviation + mean
        video: Tensor = self._vae().decode(latents[:, :, None]).sample
        return video[:, :, 0]

    def _transformer_inputs(self, context: Context, training: bool) -> dict[str, Any]:
        texts = [prompt["text"] for prompt in context.prompts]
        # Without a mask, attention can use its fastest kernel.
        mask = None
        if len({len(text) for text in texts}) > 1:
            mask = pad_sequence([text.new_ones(len(text)).bool() for text in texts], True)
        return {
            "encoder_hidden_states": pad_sequence(texts, batch_first=True),
            "encoder_hidden_states_mask": mask,
            "img_shapes": [[(1, *context.grid)] * (1 + len(context.references))] * len(texts),
        }

    def _guided(self, velocity: Tensor, negative: Tensor) -> Tensor:
        """Classifier-free guidance, rescaled so that each token keeps its unguided norm."""
        guided = super()._guided(velocity, negative)
        scale: Tensor = velocity.norm(dim=-1, keepdim=True) / guided.norm(dim=-1, keepdim=True)
        return guided * scale

    @classmethod
    def create(cls, architecture: Architecture) -> Self:
        sizes = sizes_of("qwen-image-edit", architecture.size)
        first = architecture.release == "first"
        kind = diffusers.QwenImageEditPipeline if first else diffusers.QwenImageEditPlusPipeline
        processor, config = qwen_vl_parts(sizes["text"], sizes["vision"])
        pipeline = kind(
            transformer=diffusers.QwenImageTransformer2DModel(
                zero_cond_t=architecture.release == "2511", **sizes["transformer"]
            ),
            vae=diffusers.AutoencoderKLQwenImage(**sizes["vae"]),
            text_encoder=transformers.Qwen2_5_VLForConditionalGeneration(config),
            tokenizer=processor.tokenizer,
            processor=processor,
            scheduler=diffusers.FlowMatchEulerDiscreteScheduler(**sizes["scheduler"]),
        )
        return cls(pipeline)


def latent_statistics(vae: Any, like: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's mean and standard deviation, as (channel, 1, 1)."""
    values = torch.tensor([vae.config.latents_mean, vae.config.latents_std], dtype=like.dtype)
    mean, deviation = on_device(values, like.device)[..., None, None]
    return mean, deviation


def qwen_vl_parts(text: dict[str, Any], vision: dict[str, Any]) -> tuple[Any, Any]:
    tokenizer = byte_tokenizer(["<|im_start|>", "<|im_end|>", *QWEN_VL_TOKENS.values()])
    processor = transformers.Qwen2_5_VLProcessor(
        transformers.Qwen2VLImageProcessor(), tokenizer, transformers.Qwen2VLVideoProcessor()
    )
    ids = {f"{name}_id": tokenizer.vocab[token] for name, token in QWEN_VL_TOKENS.items()}
    return processor, transformers.Qwen2_5_VLConfig(text_config=text, vision_config=vision, **ids)
