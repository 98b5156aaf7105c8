"""The settings with which ComfyUI and DiffSynth-Studio draw as an editor does here."""

import math
from typing import Any

_TOKEN_PX = 16  # in each of the four families


def usage(family: str, editor: Any, base: str, file_name: str) -> str:
    """Returns a few lines for whoever loads the file. `editor` may be without its weights."""
    sampler, shift = editor.sampler, _shift(editor)
    comfyui, arguments = _TOOLS[family](editor, shift)
    arguments += [f"num_inference_steps={sampler.steps}", "width=width", "height=height"]
    lines = [
        f"Base model: {base}. LoRA strength: 1.",
        f"Sampler: Euler, {sampler.steps} steps, guidance {sampler.guidance:g}, "
        f"{_schedule(editor, shift)}.",
        f"Size: {sampler.describe_size()}, for both the puzzle and the answer.",
        f"ComfyUI: LoraLoaderModelOnly; {'; '.join(comfyui)}.",
        f'DiffSynth-Studio: pipe.load_lora(pipe.dit, "{file_name}"), then '
        f"pipe(prompt, {', '.join(arguments)}).",
    ]
    if family == "flux-kontext":
        lines.append("ComfyUI logs a few keys as not loaded. They are copies for DiffSynth-Studio.")
        if sampler.respell:
            lines.append("In prompts, write x for ×, which T5 lacks.")
    return "\n".join(lines)


def _fixed_timesteps(editor: Any) -> list[float]:
    """Returns the timesteps that a distilled model comes with, if its sampler uses them."""
    own = list(editor.pipeline.config.get("sample_sigmas") or ())
    return own if len(own) == editor.sampler.steps and not editor.sampler.shift else []


def _shift(editor: Any) -> float | None:
    """Returns the shift of the timesteps, or None if it varies with the puzzle's size."""
    sampler, scheduler = editor.sampler, editor.pipeline.scheduler.config
    if sampler.shift:
        return float(sampler.shift)
    if not scheduler.use_dynamic_shifting:
        return float(scheduler.shift)
    if not sampler.resolution:
        return None
    return math.exp(editor.log_shift((sampler.resolution // _TOKEN_PX) ** 2))


def _schedule(editor: Any, shift: float | None) -> str:
    fixed = _fixed_timesteps(editor)
    if fixed:
        return f"sigmas {fixed}"
    return f"shift {shift:.3g}" if shift else "the model's own shift for the picture's size"


def _qwen_image_edit(editor: Any, shift: float | None) -> tuple[list[str], list[str]]:
    sampler = editor.sampler
    follows_diffusers = sampler.convention == "diffusers"
    # DiffSynth-Studio numbers the picture in the prompt only when it is given a list of pictures.
    is_numbered = editor.numbers_pictures
    encoder = "TextEncodeQwenImageEditPlus" if is_numbered else "TextEncodeQwenImageEdit"
    comfyui = [
        f"{encoder} without its VAE, which would scale the puzzle to 1024² pixels",
        "the puzzle through ReferenceLatent",
        "the shift in ModelSamplingAuraFlow",
    ]
    arguments = [
        "edit_image=[puzzle]" if is_numbered else "edit_image=puzzle",
        "edit_image_auto_resize=False",
        f"cfg_scale={sampler.guidance:g}",
        f'negative_prompt="{editor.negative_prompt}"',
    ]
    if follows_diffusers and sampler.guidance > 1:
        comfyui.append("CFGNorm")
    if editor.network.config.zero_cond_t:
        comfyui.append("the reference method index_timestep_zero")
        arguments.append("zero_cond_t=True")
    if sampler.shift:
        arguments.append(f"exponential_shift_mu={math.log(sampler.shift):.4g}")
    return comfyui, arguments


def _qwen_image_21(editor: Any, shift: float | None) -> tuple[list[str], list[str]]:
    arguments = ["edit_image=puzzle", f"cfg_scale={editor.sampler.guidance:g}"]
    fixed = _fixed_timesteps(editor)
    if fixed:
        arguments.append(f"sigmas={fixed}")
    return [f"TextEncodeQwenImage21 with resolution {editor.sampler.resolution or 0}"], arguments


def _kontext(editor: Any, shift: float | None) -> tuple[list[str], list[str]]:
    comfyui = ["the puzzle through ReferenceLatent", "the guidance in FluxGuidance, with cfg 1"]
    if editor.sampler.shift:
        mu = math.log(editor.sampler.shift)
        comfyui.append(f"ModelSamplingFlux with base_shift and max_shift {mu:.3g}")
    else:
        comfyui.append("ModelSamplingFlux with the picture's width and height")
    arguments = [
        "kontext_images=puzzle",
        f"embedded_guidance={editor.sampler.guidance:g}",
        f"t5_sequence_length={editor.sampler.prompt_tokens}",
    ]
    if shift:
        arguments.append(f"sigma_shift={shift:.3g}")
    return comfyui, arguments


def _klein(editor: Any, shift: float | None) -> tuple[list[str], list[str]]:
    comfyui = ["the puzzle through ReferenceLatent"]
    if not editor.sampler.shift:
        comfyui.append("Flux2Scheduler")
    guidance = f"cfg_scale={editor.sampler.guidance:g}"
    return comfyui, ["edit_image=[puzzle]", "edit_image_auto_resize=False", guidance]


# Each returns the nodes for ComfyUI, and the arguments of DiffSynth-Studio's pipeline.
_TOOLS = {
    "qwen-image-edit": _qwen_image_edit,
    "qwen-image-2.1": _qwen_image_21,
    "flux-kontext": _kontext,
    "flux2-klein": _klein,
}
