"""What a flow editor gives to reinforcement learning."""

from dataclasses import replace

import pytest
import torch

from tests.helpers import load_model
from tests.models.editors import LATENT, REQUESTS, apart, latents_of, samples_for, tiny
from visplan.models.editors.builtin.settings import Objective
from visplan.models.interface import Request


def noised(sample, time, seed):
    return replace(sample, details=sample.details | {"time": time, "seed": seed})


@pytest.mark.parametrize("family", [*LATENT, "bagel"])
@torch.no_grad()
def test_a_rollout_is_the_answer_and_training_sees_what_the_sampler_saw(tmp_path, family):
    editor = tiny(family, tmp_path)
    editor.configure_sampler({"steps": 1, "guidance": 1})
    wide = Request(REQUESTS[0].image.resize((96, 48)), "Draw.", 5, think=True)
    requests = [REQUESTS[0], wide, REQUESTS[1]]
    answers = editor.answer(requests)
    cached = set(editor.cache._recent)
    rollouts = editor.roll_out(requests)
    assert apart([rollout.drawing for rollout in rollouts], answers) <= 1
    assert [list(rollout.times) for rollout in rollouts] == [[1]] * 3

    # One step from pure noise lands on the very latents that the same noise then predicts.
    seeds = [request.seed for request in requests]
    samples = [rollout.sample for rollout in rollouts]
    same, other = (
        editor.velocity_errors(
            [noised(s, 1.0, n + shift) for s, n in zip(samples, seeds, strict=True)], 0
        )
        for shift in (0, 1)
    )
    assert all(len(error) == 1 and error.abs().max() < 1e-4 for error in same)
    assert all(error.abs().max() > 0.1 for error in other)
    assert set(editor.cache._recent) == cached


@pytest.mark.parametrize("family", ["flux2-klein", "bagel"])
@torch.no_grad()
def test_a_self_conditioned_editor_has_the_errors_of_both_supervised_passes(tmp_path, family):
    editor = tiny(family, tmp_path)
    editor.objective = editor.objective_settings(self_conditioning=True)
    sample = samples_for(editor)[0]
    clean = latents_of(editor, sample.tensors["target"])
    (errors,) = editor.velocity_errors(
        [replace(sample, tensors=sample.tensors | {"clean": clean})], 0
    )
    first, second = errors.square().mean(dim=2).sum(dim=1).tolist()
    assert editor([sample], 0).item() == pytest.approx((first + second) / 2)
    editor.objective = editor.objective_settings()
    assert editor([sample], 0).item() == pytest.approx(first) != second


@pytest.mark.parametrize(
    ("name", "asked"), [("visplan-maze-v1", REQUESTS[0]), ("visplan-queens", REQUESTS[1])]
)
@torch.no_grad()
def test_the_builtin_editors_rollout_holds_the_change_that_it_drew(name, asked):
    editor = load_model(name).model
    editor.configure_sampler({"steps": 1, "loops": 12, "most_loops": None})
    editor.objective = Objective(loops=12, warm_loops=0)
    (rollout,) = editor.roll_out([asked])
    assert apart([rollout.drawing], editor.answer([asked])) == 0
    ink, clean = rollout.sample.tensors["ink"], rollout.sample.tensors["clean"]
    assert clean.abs().max() > 0.1
    (error,) = editor.velocity_errors([noised(rollout.sample, 1.0, asked.seed)], 0)
    # The sampler only keeps the picture within its range.
    torch.testing.assert_close((ink + clean - error[0]).clamp(0, 1), ink + clean)
