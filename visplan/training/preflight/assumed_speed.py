"""The speed of a model that has not been timed, from its FLOPs and its device's usual rate."""

import time
from collections.abc import Mapping, Sequence
from functools import cache
from statistics import fmean
from typing import Any, NamedTuple

import torch

from visplan.training.preflight.model_size import SampleSize, guidance_branches
from visplan.training.preflight.workload import Workload


class _Rates(NamedTuple):
    """The FLOPs a second, as `forward_flops` counts them."""

    training: float
    sampling: float


# The timings in docs/results.md, of each family's editors/NAME config. Each entry has the TFLOPs of
# a sample's forward pass, and the samples a second in a LoRA step.
ASSUMED_GPU = "H200"
_TIMED_ON_GPU = {
    "qwen-image-edit": (37.2, 0.96),
    "flux-kontext": (37.6, 2.41),
    "flux2-klein": (16.5, 5.17),
    "janus": (15.3, 6.06),
    "bagel": (34.7, 1.48),
}
_OTHER_GPU_TRAINING_RATE = 170e12
# Those steps recomputed every block, so they took three passes where `sample_seconds` counts two.
_SAMPLING_GAIN = 1.5
_GPU_ENCODER_RATE = 150e12
_CPU_SHARE_OF_PEAK = 0.6
# However small its input is, a block takes this long to launch its kernels and read its weights.
_BLOCK_SECONDS = 0.8e-3
_CPU_BYTES_A_SECOND = 15e9

# In forward passes. With frozen weights, the backward pass finds only the activations' gradients.
_LORA_PASSES, _FULL_PASSES = 2, 3
_UNKNOWN_TOKENS = 1024  # for a family that does not give its footprint
_UNTRAINED_REPLY_TOKENS, _UNTRAINED_THOUGHT_TOKENS = 128, 512
_STEPS_TO_LEARN_THE_FORMAT = 20  # for a pretrained model. One from random weights takes longer


def forward_flops(run: Workload, size: SampleSize) -> float:
    """Returns those of a dense transformer with this width and depth, attention included."""
    tokens, width, depth, *_ = size.footprint
    if not tokens:
        return 2 * run.model.parameters * _UNKNOWN_TOKENS
    return tokens * depth * (24 * width**2 + 4 * tokens * width)


def sample_seconds(run: Workload) -> float:
    """Returns the time of one of the samples that train.batch_size counts, with any rollout."""
    config, rates = run.config, _rates(run)
    forward = fmean(forward_flops(run, size) for size in run.samples)
    passes = _LORA_PASSES if config.lora else _FULL_PASSES
    launches = 3 * run.samples[0].footprint.depth * _BLOCK_SECONDS
    own_batch = config.train.batch_size / run.hardware.processes
    seconds = max(passes * forward / rates.training, launches / own_batch)
    if not run.is_rl:
        return seconds

    algorithm = config.algorithm()
    seconds += algorithm.weight_copies * forward / rates.sampling
    sampler = run.model.sampler | getattr(algorithm.settings, "sampler", {})
    if run.model.model is not None:  # which turns the config's text into numbers
        sampler = run.model.model.sampler_settings.parse(sampler).model_dump()
    at_once = own_batch if run.model.form == "written" else config.eval.batch_size
    rollout = fmean(_attempt_seconds(run, size, sampler, at_once, False) for size in run.samples)
    return algorithm.samples_per_example * seconds + rollout + run.train.judging_seconds


def encoding_seconds(run: Workload, sizes: Sequence[SampleSize]) -> float:
    """Returns the time that the frozen encoders take for one pair."""
    rate = _GPU_ENCODER_RATE if run.hardware.is_gpu else _rates(run).sampling
    return fmean(size.encoding_flops for size in sizes) / rate


def attempt_seconds(run: Workload, sizes: Sequence[SampleSize], is_trained: bool) -> float:
    settings, sampler = run.config.eval, run.model.sampler
    seconds = fmean(
        _attempt_seconds(run, size, sampler, settings.batch_size, is_trained) for size in sizes
    )
    # A puzzle's attempts share its encoding, and each drawing is decoded.
    encodings = 1 / settings.k if run.model.form == "written" else 1
    return seconds + encodings * encoding_seconds(run, sizes)


def reply_tokens(run: Workload, size: SampleSize, is_trained: bool) -> int:
    """Returns how many tokens a model is assumed to write. Once tuned, as many as its targets."""
    sampler = run.model.sampler
    limit: int = sampler.get("thought_tokens" if size.thinks else "max_tokens", 0)
    steps_needed = _STEPS_TO_LEARN_THE_FORMAT * (1 if run.config.model.base else 5)
    if is_trained and not run.is_rl and run.steps >= steps_needed:
        return min(limit, size.written_tokens)
    if not run.config.model.base:  # random weights seldom write the end token
        return limit
    return min(limit, _UNTRAINED_THOUGHT_TOKENS if size.thinks else _UNTRAINED_REPLY_TOKENS)


def _attempt_seconds(
    run: Workload, size: SampleSize, sampler: Mapping[str, Any], at_once: float, is_trained: bool
) -> float:
    family, rate = run.model.family, _rates(run).sampling
    tokens, width, depth, *_ = size.footprint
    whole_pass, branches = forward_flops(run, size) / rate, guidance_branches(family, sampler)
    least_pass = depth * _BLOCK_SECONDS / at_once

    token_seconds = least_pass + 24 * depth * width**2 / rate
    if not run.hardware.is_gpu:
        token_seconds += 4 * 12 * depth * width**2 / _CPU_BYTES_A_SECOND / at_once
    writing = reply_tokens(run, size, is_trained) * token_seconds
    if run.model.form == "written":
        return whole_pass + writing
    if family == "janus":
        return branches * whole_pass + writing + size.picture_tokens * token_seconds

    share = 1.0  # of a training sample's work, which each step repeats
    if family == "bagel":  # it reads the puzzle and the prompt only once
        pictures = 2 if sampler["self_conditioning"] else 1
        share = pictures * size.picture_tokens / tokens
        writing += whole_pass
    elif sampler.get("self_conditioning"):
        share = 0.6  # training takes a pass over two pictures and one over three
    elif "loops" in sampler:
        share = sampler["loops"] / max(1, depth)
    steps: int = sampler.get("steps", 1)
    return writing + steps * max(branches * share * whole_pass, least_pass)


def _rates(run: Workload) -> _Rates:
    if run.hardware.is_gpu:
        rate = _OTHER_GPU_TRAINING_RATE
        if run.model.family in _TIMED_ON_GPU:
            teraflops, samples_a_second = _TIMED_ON_GPU[run.model.family]
            rate = _LORA_PASSES * teraflops * 1e12 * samples_a_second
        return _Rates(rate, _SAMPLING_GAIN * rate)
    rate = _CPU_SHARE_OF_PEAK * run.hardware.threads * _flops_of_a_thread()
    return _Rates(rate, rate)


@cache
def _flops_of_a_thread() -> float:
    """Times a matrix product on this machine, which takes a fraction of a second."""
    side, repeats, threads = 768, 16, torch.get_num_threads()
    matrix = torch.ones(side, side)
    torch.set_num_threads(1)
    try:
        matrix @ matrix
        started = time.perf_counter()
        for _ in range(repeats):
            matrix @ matrix
        return repeats * 2 * side**3 / (time.perf_counter() - started)
    finally:
        torch.set_num_threads(threads)
