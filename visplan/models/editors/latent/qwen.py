"""Qwen-Image-Edit, and its later releases 2509 and 2511. Its text encoder also sees the picture.

diffusers and DiffSynth-Studio run the same weights differently, and an adapter works as it should
only under the convention that trained it. For one source picture, they differ in these ways:

                                 diffusers                   DiffSynth-Studio
    before the picture           "Picture 1: " (2509, 2511)  nothing
    the text encoder's picture   about 384² (2509, 2511)     as large as the VAE's
    the MLPs' GELU               tanh approximation          sigmoid approximation
    negative prompt              one space                   empty
    guided velocity              keeps its unguided norm     is not rescaled
"""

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
from visplan.models.editors.latent import qwen_encoder, stock_pipeline
from visplan.models.editors.latent.editor import ATTENTION_LAYERS, LatentEditor, Velocity
from visplan.models.editors.latent.encoders import Conditioning
from visplan.models.editors.latent.settings import Sampler
from visplan.models.random_init import QWEN_VL_TOKENS, byte_tokenizer, sizes_of

_MLP_LAYERS = ("img_mlp.net.0.proj", "img_mlp.net.2", "txt_mlp.net.0.proj", "txt_mlp.net.2")
_TEXT_OUTPUT_LAYERS = ("attn.add_q_proj", "attn.norm_added_q", "attn.to_add_out", "txt_mlp")
_VISION_TOKEN_PX = 28
_PICTURE = "<|vision_start|><|image_pad|><|vision_end|>"


class Architecture(Settings):
    size: Literal["tiny", "small", "20b"] = "tiny"
    release: Literal["first", "2509", "2511"] = "first"


class QwenSampler(Sampler):
    mrope: bool = True  # false gives the text encoder 1-D positions, as diffusers 0.43 does
    convention: Literal["diffusers", "diffsynth"] = "diffusers"  # training follows it too


class QwenImageEdit(LatentEditor):
    architecture_settings = Architecture
    sampler_settings = QwenSampler
    pipeline_names = ("QwenImageEditPipeline", "QwenImageEditPlusPipeline")
    lora_targets = (*ATTENTION_LAYERS, *_MLP_LAYERS)
    prompt_sees_picture = True

    def __init__(
        self, pipeline: Any, folder: Path | None = None, placement: DevicePlacement | None = None
    ) -> None:
        super().__init__(pipeline, folder, placement)
        if self._is_later_release:
            self.configure_sampler({"steps": 40})

    @classmethod
    def create(cls, architecture: Architecture) -> Self:
        sizes = sizes_of("qwen-image-edit", architecture.size)
        if architecture.release == "first":
            pipeline_class = diffusers.QwenImageEditPipeline
        else:
            pipeline_class = diffusers.QwenImageEditPlusPipeline
        processor, encoder_config = _random_qwen_vl(sizes["text"], sizes["vision"])
        pipeline = pipeline_class(
            transformer=diffusers.QwenImageTransformer2DModel(
                zero_cond_t=architecture.release == "2511", **sizes["transformer"]
            ),
            vae=diffusers.AutoencoderKLQwenImage(**sizes["vae"]),
            text_encoder=transformers.Qwen2_5_VLForConditionalGeneration(encoder_config),
            tokenizer=processor.tokenizer,
            processor=processor,
            scheduler=diffusers.FlowMatchEulerDiscreteScheduler(**sizes["scheduler"]),
        )
        return cls(pipeline)

    @property
    def _is_later_release(self) -> bool:
        return isinstance(self.pipeline, plus.QwenImageEditPlusPipeline)

    @property
    def _follows_diffsynth(self) -> bool:
        return bool(self.sampler.convention == "diffsynth")

    @property
    def numbers_pictures(self) -> bool:
        """Returns whether the text encoder gets a small, numbered copy of the picture."""
        return self._is_later_release and not self._follows_diffsynth

    # The text encoder

    def _encode_prompts(
        self, prompts: Sequence[str], pictures: Sequence[Image.Image]
    ) -> list[Encoding]:
        pipeline = self.pipeline
        width, height = self._vision_size(pictures[0].size)
        resized = [pipeline.image_processor.resize(picture, height, width) for picture in pictures]

        template = pipeline.prompt_template_encode
        if self._is_later_release:  # whose template leaves it to the caller to place the picture
            label = "Picture 1: " if self.numbers_pictures else ""
            template = template.format(label + _PICTURE + "{}")

        encoded = qwen_encoder.encode(pipeline, template, prompts, resized, self.sampler.mrope)
        system_tokens = pipeline.prompt_template_encode_start_idx
        return [{"text": states[system_tokens:]} for _, states in encoded]

    def _vision_size(self, size: tuple[int, int]) -> tuple[int, int]:
        """Returns the size at which the text encoder sees a canvas of this size."""
        if self.numbers_pictures:
            size = plus.calculate_dimensions(plus.CONDITION_IMAGE_SIZE, size[0] / size[1])
        return size

    def _prompt_cache_key(self, prompt: str) -> list[str]:
        key = super()._prompt_cache_key(prompt)
        if self.sampler.mrope:
            key.append("mrope")
        if self._follows_diffsynth:
            key.append("diffsynth")
        return key

    def _template_words(self) -> list[str]:
        # The pipeline drops the template's first 64 tokens, so it needs about one token a word.
        return re.findall(r" ?\w+", self.pipeline.prompt_template_encode)

    def _estimate_prompt_tokens(self, prompt: str, size: tuple[int, int]) -> int:
        columns, rows = (round(side / _VISION_TOKEN_PX) for side in self._vision_size(size))
        return rows * columns + len(prompt) // 4 + 10

    # The VAE, which takes videos. A picture is a video of one frame.

    def _vae_encode(self, pictures: Tensor) -> Tensor:
        latents = self._vae().encode(pictures[:, :, None]).latent_dist.mode()[:, :, 0]
        mean, deviation = latent_statistics(self.pipeline.vae, latents)
        return packed((latents - mean) / deviation)

    def _vae_decode(self, tokens: Tensor, grid: Grid) -> Tensor:
        mean, deviation = latent_statistics(self.pipeline.vae, tokens)
        latents = unpacked(tokens, grid) * deviation + mean
        video: Tensor = self._vae().decode(latents[:, :, None]).sample
        return video[:, :, 0]

    # The transformer

    def is_trained(self, name: str) -> bool:
        """Leaves out the last block's text output, which nothing reads."""
        last_block = f"transformer_blocks.{len(self.network.transformer_blocks) - 1}"
        unused = tuple(f"{last_block}.{layer}" for layer in _TEXT_OUTPUT_LAYERS)
        return not name.startswith(unused)

    def _transformer_inputs(self, conditioning: Conditioning, training: bool) -> dict[str, Any]:
        texts = [prompt["text"] for prompt in conditioning.prompts]
        mask = None  # without one, attention can use its fastest kernel
        if len({len(text) for text in texts}) > 1:
            is_token = [text.new_ones(len(text), dtype=torch.bool) for text in texts]
            mask = pad_sequence(is_token, batch_first=True)
        shapes = [(1, *conditioning.grid)] * (1 + len(conditioning.references))
        return {
            "encoder_hidden_states": pad_sequence(texts, batch_first=True),
            "encoder_hidden_states_mask": mask,
            "img_shapes": [shapes] * len(texts),
        }

    def velocity(self, conditioning: Conditioning, training: bool) -> Velocity:
        # This is done for each batch, because a loaded model's sampler can be replaced.
        self._choose_gelu()
        return super().velocity(conditioning, training)

    def _choose_gelu(self) -> None:
        for block in self.network.transformer_blocks:
            for activation in (block.img_mlp.net[0], block.txt_mlp.net[0]):
                if self._follows_diffsynth:
                    activation.gelu = _sigmoid_gelu
                else:
                    vars(activation).pop("gelu", None)  # which uncovers diffusers' own method

    # Classifier-free guidance

    @property
    def negative_prompt(self) -> str:
        return "" if self._follows_diffsynth else " "

    @property
    def _uses_negative_prompt(self) -> bool:
        if self._follows_diffsynth:
            return bool(self.sampler.guidance != 1)
        return super()._uses_negative_prompt

    def _guided(self, velocity: Tensor, unconditional: Tensor) -> Tensor:
        """Returns the guided velocity, in which diffusers keeps each token's unguided norm."""
        guided = super()._guided(velocity, unconditional)
        if self._follows_diffsynth:
            return guided
        scale: Tensor = velocity.norm(dim=-1, keepdim=True) / guided.norm(dim=-1, keepdim=True)
        return guided * scale

    @classmethod
    def _stock_call(cls, sampler: Any) -> stock_pipeline.StockCall:
        return stock_pipeline.qwen_image_edit(sampler)


def _sigmoid_gelu(values: Tensor) -> Tensor:
    return values * torch.sigmoid(1.702 * values)


def latent_statistics(vae: Any, like: Tensor) -> tuple[Tensor, Tensor]:
    """Returns each channel's mean and standard deviation, as (channel, 1, 1)."""
    values = torch.tensor([vae.config.latents_mean, vae.config.latents_std], dtype=like.dtype)
    mean, deviation = on_device(values, like.device)[..., None, None]
    return mean, deviation


def _random_qwen_vl(text: dict[str, Any], vision: dict[str, Any]) -> tuple[Any, Any]:
    """Returns the processor and the config of a Qwen2.5-VL that needs no download."""
    tokenizer = byte_tokenizer(["<|im_start|>", "<|im_end|>", *QWEN_VL_TOKENS.values()])
    processor = transformers.Qwen2_5_VLProcessor(
        transformers.Qwen2VLImageProcessor(), tokenizer, transformers.Qwen2VLVideoProcessor()
    )
    ids = {f"{name}_id": tokenizer.vocab[token] for name, token in QWEN_VL_TOKENS.items()}
    return processor, transformers.Qwen2_5_VLConfig(text_config=text, vision_config=vision, **ids)
