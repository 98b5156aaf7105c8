"""Looping a network until its state converges, with restarts where it does not."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from visplan.common.seeds import derive_seed
from visplan.models.decoding import seeded
from visplan.models.editors.builtin.networks import LoopedNetwork
from visplan.models.editors.builtin.settings import Sampler

_FAINT = 0.25, 0.75  # of a pen's full strength, between no stroke and a sure one


def loop_with_restarts(
    network: LoopedNetwork,
    inks: Sequence[Tensor],
    conditioning: Sequence[Tensor],
    states: Sequence[Tensor],
    seeds: Sequence[int],
    sampler: Sampler,
) -> list[Tensor]:
    """Returns each picture's final state.

    A state that goes round in a cycle, or rests between two answers, stays so for ever.
    Another first state often ends in the same place, and noise on the input leads elsewhere.
    """
    given, unsure = list(conditioning), list(range(len(states)))
    result, moving = _loop_until_converged(network, inks, given, states, unsure, sampler)
    restarts = sampler.restarts if network.starts_at_random else 0
    for restart in range(1, 1 + restarts):
        unsure = [i for i in unsure if i in moving or _has_faint_stroke(network, result[i])]
        for index in unsure:
            seed = derive_seed(seeds[index], restart)
            result[index] = network.initial_state(inks[index], seed)
            noise = torch.randn(given[index].shape, generator=seeded(seed)).to(network.device)
            given[index] = conditioning[index] + sampler.restart_noise * noise
        result, moving = _loop_until_converged(network, inks, given, result, unsure, sampler)
    return result


def _has_faint_stroke(network: LoopedNetwork, state: Tensor) -> bool:
    if not network.config.pen:
        return False
    strongest = network.pen_ink.max() * network.strokes(state).amax(-1)  # in each patch
    return bool(((strongest > _FAINT[0]) & (strongest < _FAINT[1])).any())


def _loop_until_converged(
    network: LoopedNetwork,
    inks: Sequence[Tensor],
    conditioning: Sequence[Tensor],
    states: Sequence[Tensor],
    moving: list[int],
    sampler: Sampler,
) -> tuple[list[Tensor], list[int]]:
    """Each picture stops by itself, once `loops` more have moved nothing by more than `still`.

    It returns all states, and which of them are still moving.
    """

    def watched(state: Tensor, ink: Tensor) -> Tensor:
        return state if sampler.watch == "state" else network.change(network.strokes(state), ink)

    def size_of(move: Tensor) -> Tensor:
        is_state = sampler.watch == "state"
        return move.square().mean(-1, keepdim=True).sqrt() if is_state else move.abs()

    result = list(states)
    rounds_left = math.ceil((sampler.most_loops or sampler.loops) / sampler.loops)
    while moving and rounds_left:
        layout = network.lay_out([inks[i] for i in moving])
        tiles = inks, conditioning, result
        ink, given, state = (layout.join([each[i] for i in moving]) for each in tiles)
        connections, is_moving, now = network.connections(ink, layout), [True], watched(state, ink)
        while all(is_moving) and rounds_left:
            state = network.iterate(state, given, connections, sampler.loops)
            now, before = watched(state, ink), now
            moves = layout.split(size_of(now - before))
            is_moving = (torch.stack([move.max() for move in moves]) > sampler.still).tolist()
            rounds_left -= 1
        for index, tile in zip(moving, layout.split(state), strict=True):
            result[index] = tile
        moving = [index for index, goes_on in zip(moving, is_moving, strict=True) if goes_on]
    return result, moving
