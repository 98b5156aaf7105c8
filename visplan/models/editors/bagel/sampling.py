"""Writing a chain of thought, and denoising with classifier-free guidance, on cached contexts."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Annotated, Literal, NamedTuple

import torch
from pydantic import BeforeValidator, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from visplan.common.parallel import batched
from visplan.common.settings import Settings, as_list
from visplan.models.decoding import TokenSampler
from visplan.models.editors.bagel.decoder import Block, Context
from visplan.models.editors.bagel.network import BagelNetwork
from visplan.models.editors.canvas import Grid
from visplan.models.editors.flow import Share, sampling_times


class Sampler(Settings):
    """The defaults are those that Bagel's makers recommend for editing."""

    steps: PositiveInt = 49
    shift: PositiveFloat = 3.0
    guidance: NonNegativeFloat = 4.0
    image_guidance: NonNegativeFloat = 2.0
    guided_times: Annotated[tuple[Share, Share], BeforeValidator(as_list)] = (0, 1)
    renormalise: Literal["text_channel", "channel", "global"] = "text_channel"
    renormalise_floor: Share = 0.0
    temperature: NonNegativeFloat = 0.0  # of a thought
    thought_tokens: PositiveInt = 1024
    keep_steps: bool = False
    self_conditioning: bool = False  # by default, as it was trained
    # Training follows these. The model's own position tables cap them.
    min_side: PositiveInt = 512
    max_side: PositiveInt = 1024
    vit_min_side: PositiveInt = 224
    vit_max_side: PositiveInt = 980


class Branches(NamedTuple):
    """The contexts of classifier-free guidance. Attempts at one puzzle share them."""

    full: Context
    no_text: Context
    no_picture: Context


def think(
    network: BagelNetwork,
    contexts: Sequence[Context],
    seeds: Sequence[int],
    words: int,
    sampler: Sampler,
) -> list[list[int]]:
    """Of the first `words` tokens: the table has spare rows after those."""
    token_samplers, contexts = [TokenSampler([seed], "thought") for seed in seeds], list(contexts)
    thoughts = [[network.markers.text_start] for _ in contexts]
    going = list(range(len(contexts)))
    for _ in range(sampler.thought_tokens):
        rows = [[network.tokens(thoughts[row][-1:])] for row in going]
        hidden, read = network.decoder(rows, [contexts[row] for row in going], keep=True)
        logits = network.logits(torch.cat(hidden))[:, None, :words]
        chosen = [
            token_samplers[row].sample(scores, sampler.temperature)
            for row, scores in zip(going, logits, strict=True)
        ]
        for row, context, token in zip(going, read, torch.cat(chosen).tolist(), strict=True):
            contexts[row] = context
            thoughts[row].append(token)
        going = [row for row in going if thoughts[row][-1] != network.markers.text_end]
        if not going:
            break
    return thoughts


def denoise(
    network: BagelNetwork,
    branches: Sequence[Branches],
    noises: Sequence[Tensor],
    grids: Sequence[Grid],
    sampler: Sampler,
) -> Iterator[list[Tensor]]:
    """The clean latents that each Euler step predicts. The last are the result."""
    latents, (earliest, latest) = list(noises), sampler.guided_times
    shown: list[list[Block]] = [[] for _ in latents]  # the last step's estimate, if it is used
    for time, next_time in pairwise(sampling_times(sampler.steps, sampler.shift)):
        is_guided = sampler.guidance > 1 and earliest < time <= latest
        used = 1 if not is_guided else 3 if sampler.image_guidance > 1 else 2
        blocks = [network.latents(*pair, time) for pair in zip(latents, grids, strict=True)]
        rows = [
            [*own, block] for own, block in zip(shown, blocks, strict=True) for _ in range(used)
        ]
        hidden, _ = network.decoder(rows, [one for each in branches for one in each[:used]])
        velocities = [
            guided([network.velocity(branch, grid) for branch in states], sampler)
            for states, grid in zip(batched(hidden, used), grids, strict=True)
        ]
        estimates = [x - time * v for x, v in zip(latents, velocities, strict=True)]
        yield estimates
        if sampler.self_conditioning:
            shown = [[network.latents(*pair, 0)] for pair in zip(estimates, grids, strict=True)]
        latents = [x - (time - next_time) * v for x, v in zip(latents, velocities, strict=True)]


def guided(velocities: Sequence[Tensor], sampler: Sampler) -> Tensor:
    """Classifier-free guidance, from the velocities of the first one, two or three branches."""
    full, *others = velocities
    if not others:
        return full

    def renormalised(velocity: Tensor) -> Tensor:
        axes = (0, 1) if sampler.renormalise == "global" else (1,)
        own = torch.linalg.vector_norm(velocity, dim=axes, keepdim=True)
        plain = torch.linalg.vector_norm(full, dim=axes, keepdim=True)
        result: Tensor = velocity * (plain / (own + 1e-8)).clamp(sampler.renormalise_floor, 1)
        return result

    is_early = sampler.renormalise == "text_channel"
    velocity = others[0].lerp(full, sampler.guidance)
    velocity = renormalised(velocity) if is_early else velocity
    velocity = others[1].lerp(velocity, sampler.image_guidance) if others[1:] else velocity
    return velocity if is_early else renormalised(velocity)
