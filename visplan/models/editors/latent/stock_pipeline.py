"""The code on a model card that makes diffusers' own pipeline draw as our sampler does.

Left to its defaults, a pipeline would show an adapter something other than what it was trained on.
"""

import textwrap
from typing import Any, NamedTuple

from visplan.models.editors.latent.settings import Sampler

_SHIFT = """\
pipeline.scheduler.register_to_config(use_dynamic_shifting=False, shift_terminal=None)
pipeline.scheduler.set_shift({})
"""
_SELF_CONDITIONING = """\
# Self-conditioning: each step sees the last one's estimate as one more reference picture.
import torch
scheduler = pipeline.scheduler
estimates = vars(scheduler).setdefault("estimates", [])
def step(velocity, timestep, latents, **options):
    estimates[:] = [latents - timestep / 1000 * velocity]
    return type(scheduler).step(scheduler, velocity, timestep, latents, **options)
def show_estimate(transformer, args, inputs):
    for estimate in estimates:
        given, count = inputs["hidden_states"], estimate.shape[1]
{}    return args, inputs
if "step" not in vars(scheduler):  # once for each pipeline
    scheduler.step = step
    pipeline.transformer.register_forward_pre_hook(show_estimate, with_kwargs=True)
estimates.clear()  # before each call: its first step has none
"""

_QWEN_SIZE = """\
# The pipeline would scale the puzzle to 1024² pixels.
module = inspect.getmodule(type(pipeline))
if hasattr(module, "VAE_IMAGE_SIZE"):
    module.VAE_IMAGE_SIZE = width * height
else:
    module.calculate_dimensions = lambda *_: (width, height, None)
"""
_QWEN_MROPE = """\
# Without this, the text encoder gives picture tokens 1-D positions in place of M-RoPE.
def mark_pictures(encoder, args, kwargs):
    is_picture = kwargs["input_ids"] == encoder.config.image_token_id
    return args, kwargs | {"mm_token_type_ids": is_picture.int()}
pipeline.text_encoder.register_forward_pre_hook(mark_pictures, with_kwargs=True)
"""
_QWEN_1D = "# It was trained with 1-D positions for picture tokens, as diffusers 0.43 gives them.\n"
_QWEN_DIFFSYNTH = """\
# DiffSynth-Studio's convention: the first release's prompt, and another approximation of GELU.
import diffusers, torch
pipeline = diffusers.QwenImageEditPipeline(**pipeline.components)
for block in pipeline.transformer.transformer_blocks:
    for mlp in (block.img_mlp, block.txt_mlp):
        mlp.net[0].gelu = lambda x: x * torch.sigmoid(1.702 * x)
"""
_QWEN_PLAIN_GUIDANCE = """\
# The pipeline's own guidance would be rescaled by its norm, so this hook takes its place.
with torch.no_grad():
    negative, mask = pipeline.encode_prompt("", image, pipeline._execution_device)
def guide(transformer, args, inputs, output):
    inputs = inputs | dict(encoder_hidden_states=negative, encoder_hidden_states_mask=mask)
    return (transformer.forward(**inputs)[0].lerp(output[0], {}),)
transformer = pipeline.transformer
if hasattr(transformer, "guide"):  # that of an earlier picture
    transformer.guide.remove()
transformer.guide = transformer.register_forward_hook(guide, with_kwargs=True)
"""
_QWEN_ESTIMATE = """\
inputs["img_shapes"] = [[*shapes, shapes[0]] for shapes in inputs["img_shapes"]]
inputs["hidden_states"] = torch.cat([given, estimate.to(given)], dim=1)
"""
_QWEN_21_ESTIMATE = """\
slots = count // 4  # after the prompt, each standing for 2×2 latents
for name in ("encoder_hidden_states", "encoder_hidden_states_mask", "img_mask"):
    if (known := inputs[name]) is not None:
        more = known.new_ones(len(known), slots, *known.shape[2:])
        inputs[name] = torch.cat([known, more], dim=1)
inputs["img_shapes"] = [[*shapes, shapes[-1]] for shapes in inputs["img_shapes"]]
inputs["hidden_states"] = torch.cat([given[:, :-count], estimate.to(given), given[:, -count:]], 1)
inputs["kv_cache"] = inputs["kv_cache_mode"] = None
"""

_FLUX_ESTIMATE = """\
places = inputs["img_ids"][..., -count:, :].clone()
places[..., 0] *= 2
inputs["img_ids"] = torch.cat([inputs["img_ids"], places], dim=-2)
inputs["hidden_states"] = torch.cat([given, estimate.to(given)], dim=1)
"""
_KLEIN_SIZE = """\
# The pipeline would shrink a puzzle of more than 1024² pixels.
pipeline.image_processor._resize_to_target_area = lambda image, _: image
"""


class StockCall(NamedTuple):
    """A family's share of the code."""

    setup: str  # the lines to run before the pipeline is called
    arguments: list[str]  # beyond the picture, the prompt, the size and the steps
    add_estimate: str  # the lines that add `estimate` to the transformer's `inputs`


def instructions(sampler: Sampler, call: StockCall) -> str:
    """Returns a paragraph and a block of Python, in Markdown."""
    setup = call.setup
    if sampler.shift:
        setup += _SHIFT.format(sampler.shift)
    if sampler.self_conditioning:
        setup += _SELF_CONDITIONING.format(textwrap.indent(call.add_estimate, " " * 8))
    arguments = ", ".join([f"num_inference_steps={sampler.steps}", *call.arguments])
    return (
        "To run it in diffusers alone, load its `pipeline`, with `load_lora_weights` for an "
        f"adapter. Give the puzzle's `image` at {sampler.describe_size()}. These lines then "
        "show the model what it saw in training:\n\n"
        f"```python\nwidth, height = image.size\n{setup}answer = pipeline(\n"
        "    image=image, prompt=prompt, width=width, height=height,\n"
        f"    {arguments},\n).images[0]\n```"
    )


def qwen_image_edit(sampler: Any) -> StockCall:
    setup = "import inspect\n" + _QWEN_SIZE
    setup += _QWEN_MROPE if sampler.mrope else _QWEN_1D
    if sampler.convention == "diffusers":
        return StockCall(setup, _qwen_guidance(sampler), _QWEN_ESTIMATE)
    setup = _QWEN_DIFFSYNTH + setup
    if sampler.guidance != 1:
        setup += _QWEN_PLAIN_GUIDANCE.format(sampler.guidance)
    return StockCall(setup, ["true_cfg_scale=1"], _QWEN_ESTIMATE)


def qwen_image_21(sampler: Any) -> StockCall:
    arguments = ["output_resolution=(width * height) ** 0.5"]
    if sampler.guidance > 1:
        arguments += _qwen_guidance(sampler)
    return StockCall("", arguments, _QWEN_21_ESTIMATE)


def _qwen_guidance(sampler: Sampler) -> list[str]:
    return [f"true_cfg_scale={sampler.guidance}", 'negative_prompt=" "']


def flux_kontext(sampler: Any) -> StockCall:
    arguments = [*_flux_arguments(sampler), "max_area=width * height", "_auto_resize=False"]
    if sampler.respell:
        arguments.append('prompt_2=prompt.replace("×", "x")')
    return StockCall("", arguments, _FLUX_ESTIMATE)


def flux2_klein(sampler: Any) -> StockCall:
    return StockCall(_KLEIN_SIZE, _flux_arguments(sampler), _FLUX_ESTIMATE)


def _flux_arguments(sampler: Any) -> list[str]:
    return [f"guidance_scale={sampler.guidance}", f"max_sequence_length={sampler.prompt_tokens}"]
