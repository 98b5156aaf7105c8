"""DiffusionNFT: its loss, and runs through the commands."""

import re
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.helpers import curve, json_in, lines_in, weights
from tests.models.editors import LATENT
from tests.pairs import save_as_spreadsheet, write_pairs
from visplan import api
from visplan.models import devices
from visplan.models.editors.builtin.editor import BuiltinEditor
from visplan.training.algorithms import nft
from visplan.training.algorithms.nft import NftSettings
from visplan.training.algorithms.rl import advantages
from visplan.training.checkpoints import Checkpoints
from visplan.training.config import find_config

UNTESTED = "data.validation=null", "data.test=null"
QUICK = ("debug/editor-rl", *UNTESTED, "train.precision=fp32", "train.batch_size=8")
QUICK += ("data.train.size=4", "train.steps=3", "train.checkpoint_every=1")
UNPULLED = "nft.old_decay=0", "nft.kl_weight=0"
EXACTLY = {"rtol": 0, "atol": 0}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    out = tmp_path_factory.mktemp("whole") / "run"
    return api.train(QUICK[0], out=out, overrides=[*QUICK[1:], "train.keep_checkpoints=3"])


@pytest.fixture
def paid_for_blue(monkeypatch):
    """A random editor earns nothing from a verifier. This reward differs between any attempts."""
    monkeypatch.setattr(
        nft, "solved_and_credit", lambda _, drawing: (0, np.asarray(drawing)[..., 2].mean() / 255)
    )


@settings(max_examples=30)
@given(st.integers(0, 99), st.floats(-8, 8), st.floats(0.05, 1), st.sampled_from([0.1, 1.0]))
def test_the_loss_and_its_gradient_are_the_papers_in_velocities(seed, advantage, time, beta):
    clean, noise, new, old, first = np.random.default_rng(seed).normal(size=(5, 6, 4))
    noisy, true = (1 - time) * clean + time * noise, noise - clean
    optimality = np.clip(advantage, -5, 5) / 10 + 0.5
    wanted, gradient = 0.3 * np.mean((new - first) ** 2), 0.6 * (new - first) / new.size
    for share, mix in ((optimality, beta), (1 - optimality, -beta)):
        miss = noisy - time * ((1 - mix) * old + mix * new) - clean
        scale = share * 5 / beta / np.abs(miss).mean()
        wanted += scale * np.mean(miss**2)
        gradient += scale * 2 * miss * -time * mix / new.size

    error, *fixed = (torch.tensor(each - true)[None] for each in (new, old, first))
    chosen = NftSettings(beta=beta, kl_weight=0.3)
    loss = nft.nft_loss(chosen, advantage, time, *fixed, error.requires_grad_())
    loss.backward()
    assert loss.item() == pytest.approx(wanted)
    np.testing.assert_allclose(error.grad[0], gradient, atol=1e-9)


def test_each_pass_of_a_self_conditioned_model_weighs_half():
    error, old = torch.randn(2, 2, 6, 4, generator=torch.Generator().manual_seed(0))
    error[1] *= 9
    alone = [nft.nft_loss(NftSettings(), 1, 0.5, old[[n]], None, error[[n]]) for n in (0, 1)]
    assert nft.nft_loss(NftSettings(), 1, 0.5, old, None, error) == pytest.approx(fmean(alone))


def test_rewards_are_centred_in_their_group_and_scaled_by_it_or_by_the_batch():
    rewards = torch.tensor([0.0, 0.1, 1.0, 3.0])
    assert advantages(rewards, 2).tolist() == pytest.approx([-0.707, 0.707] * 2, abs=2e-3)
    centred = np.array([-0.05, 0.05, -1, 1]) / rewards.std().item()
    assert advantages(rewards, 2, scale_by_batch=True).tolist() == pytest.approx(centred, abs=1e-3)


def test_a_run_learns_from_the_verifier_and_logs_its_rewards_and_drawings(whole):
    rows = lines_in(whole / "metrics.jsonl")
    assert all(row["grad_norm"] > 0 and row["frac_identical"] == 0 for row in rows)
    for row in rows:
        parts = row["rewards/solved/mean"] + 0.3 * row["rewards/partial_credit/mean"]
        assert 0 < row["reward"] == pytest.approx(parts)
    assert sorted(path.name for path in (whole / "samples").glob("[!.]*")) == [
        "rollouts-00000001",
        "rollouts-00000002",
    ]
    groups = lines_in(whole / "samples/rollouts-00000002/samples.jsonl")
    assert len({group["id"] for group in groups}) == 2  # although their prompts are the same
    earned = [group["rewards"] for group in groups]
    assert earned == [sorted(each, reverse=True) for each in earned]
    assert np.mean(earned) == pytest.approx(rows[1]["reward"], abs=1e-4)
    assert fmean(each[0] == each[-1] for each in earned) == rows[1]["frac_reward_zero_std"]
    width, height = Image.open(whole / "samples/rollouts-00000002" / groups[0]["file"]).size
    assert width == 5 * height


def test_the_old_copy_is_a_moving_average_whose_decay_warms_up(whole):
    checkpoints = Checkpoints(whole / "checkpoints")
    first, second, third = map(checkpoints._load, sorted((whole / "checkpoints").glob("step-*")))
    name = next(name for name in first.weights if "lora_B" in name)  # it starts at 0
    old = 0.75 * first.weights[name]
    torch.testing.assert_close(first.state["algorithm"]["old"][name], old)
    for later in (second, third):
        old = (old + later.weights[name]) / 2
        torch.testing.assert_close(later.state["algorithm"]["old"][name], old)


def test_training_moves_the_drawings_towards_the_reward(visplan, monkeypatch):
    """Two runs have the same maze and the same noise. One pays for less ink, and one for more."""
    for out, sign in (("light", 1), ("dark", -1)):
        monkeypatch.setattr(nft, "solved_and_credit", lambda _, ink, s=sign: (s * np.mean(ink), 0))
        visplan("train", *QUICK, f"out={out}", "data.train.count=1", "train.lr=0.005")
    pairs = zip(curve("light", "reward"), curve("dark", "reward"), strict=True)
    untrained, *lighter_by = (light + dark for (_, light), (_, dark) in pairs)
    assert untrained == 0
    assert min(lighter_by) > 0.1


def test_a_resume_is_exact(visplan, whole):
    visplan("train", *QUICK, "out=cut", "train.steps=2", "train.schedule_steps=3")
    assert "Resuming from step 2" in visplan("train", *QUICK, "out=cut").err
    torch.testing.assert_close(weights("cut"), weights(whole), **EXACTLY)
    assert all(curve("cut", name) == curve(whole, name) for name in ("loss", "reward"))
    assert (
        "nft.beta: 1.0 -> 0.1" in visplan("train", *QUICK, "out=cut", "nft.beta=0.1", status=2).err
    )


def test_the_old_copy_draws_and_the_penalty_is_against_the_starting_weights(visplan, monkeypatch):
    seen = []

    def watch(name):
        def watched(self, *arguments):
            moved = [value for key, value in self.trainable().items() if "lora_B" in key]
            seen.append((name, sum(value.abs().sum().item() for value in moved)))
            return method(self, *arguments)

        method = getattr(BuiltinEditor, name)
        monkeypatch.setattr(BuiltinEditor, name, watched)

    watch("roll_out")
    watch("velocity_errors")
    visplan("train", *QUICK, "out=run", "train.steps=2", "nft.noised_copies=1")
    names, (drawn, old, first, trained) = zip(*seen[4:], strict=True)
    assert names == ("roll_out", *["velocity_errors"] * 3)
    assert first == 0 < drawn == old == pytest.approx(0.75 * trained)


@pytest.mark.parametrize("on_gpu", [False, True])
def test_skipping_groups_without_signal_changes_nothing(visplan, monkeypatch, on_gpu):
    """No group has signal in the second step, and one of two in the others."""
    trained, errors = [], BuiltinEditor.velocity_errors

    def counted(self, samples, seed):
        trained.extend([len(samples)] * torch.is_grad_enabled())
        return errors(self, samples, seed)

    monkeypatch.setattr(BuiltinEditor, "velocity_errors", counted)
    monkeypatch.setattr(devices, "free_gpu_memory", lambda _: 10**12 if on_gpu else None)
    small = *QUICK, "train.batch_size=6", "nft.generations=3", "sampler.steps=2", *UNPULLED
    # The least penalty is too small to count, but keeps every drawing in the batch.
    for out, penalty, sizes in (("some", 0, [6, 1, 6]), ("all", 1e-30, [12, 12, 12])):
        credits = iter([0.1] * 3 + [0, 1, 0.2] + [0.7] * 6 + [1, 0, 0] + [0] * 3)
        monkeypatch.setattr(nft, "solved_and_credit", lambda *_, own=credits: (0, next(own)))
        visplan("train", *small, f"out={out}", f"nft.kl_weight={penalty}")
        assert trained[-3:] == sizes
    assert curve("some", "frac_reward_zero_std") == [(1, 0.5), (2, 1), (3, 0.5)]
    some, every = (dict(curve(out, "grad_norm")) for out in ("some", "all"))
    assert some == pytest.approx(every, rel=1e-3, abs=1e-9)
    torch.testing.assert_close(weights("some"), weights("all"), rtol=0, atol=1e-4)


def test_a_run_that_cannot_learn_says_why(visplan, monkeypatch):
    untrained = "model={family: builtin, architecture: {width: 8}}"
    said = visplan("train", *QUICK, untrained, "out=same", "train.steps=2").err
    assert said.count("gave the same drawing") == 1
    assert curve("same", "frac_identical")[0] == (1, 1)
    monkeypatch.setattr(nft, "_STEPS_WITHOUT_SIGNAL", 2)
    monkeypatch.setattr(nft, "solved_and_credit", lambda *_: (1, 1))
    said = visplan("train", *QUICK, *UNPULLED, "out=easy", "train.steps=2").err
    assert "At step 2, no group's rewards have differed" in said
    assert "harder puzzles" in said


@pytest.mark.parametrize("dry", [[], ["--dry-run"]])
@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (["model={family: janus}", "objective={}", "sampler={}"], "JanusEditor is not one"),
        (["model={family: vlm}", "objective={}", "sampler={}"], "Use `grpo`"),
        (["sampler={}"], "Raise nft.sampler.steps"),  # the shipped model's own has one step
        (["nft.sampler.steps=1"], "Raise nft.sampler.steps"),
        (["nft.sampler.stpes=2"], "nft.sampler: unknown key 'stpes'"),
        (["data.train={source: pairs.csv}"], "no verifier"),
        (["train.batch_size=6"], "multiple of nft.generations"),
        (["train.repeats=2"], "no train.repeats"),
        (["grpo={}"], "Use only one"),
        (["nft.solved=0", "nft.partial_credit=0"], "nothing is rewarded"),
    ],
)
def test_what_cannot_work_is_refused(visplan, mistake, message, dry):
    save_as_spreadsheet("pairs.csv", write_pairs(".", 2))
    assert message in visplan("train", *QUICK, "out=run", *mistake, *dry, status=2).err
    assert not Path("run/checkpoints").exists()


@pytest.mark.slow
@pytest.mark.usefixtures("paid_for_blue")
@pytest.mark.parametrize(
    ("family", "more"),
    [
        *((family, "") for family in (*LATENT, "bagel")),
        ("flux2-klein", "lora=null train.ema=0.5 objective.self_conditioning=true"),
        ("bagel", "lora=null data.step_by_step=true objective.self_conditioning=true"),
    ],
)
def test_every_flow_editor_trains_and_resumes_exactly(visplan, family, more):
    section = "nft={generations: 2, old_warmup_steps: 0, sampler: {guidance: 1}}"
    run = "train", f"debug/{family}", section, *UNTESTED, "train.steps=2", *more.split()
    visplan(*run, "out=whole", "train.cache_gb=0")
    visplan(*run, "out=cut", "train.steps=1", "train.schedule_steps=2")
    assert "Resuming from step 1" in visplan(*run, "out=cut").err
    torch.testing.assert_close(weights("cut"), weights("whole"), **EXACTLY)
    assert all(norm > 0 for _, norm in curve("cut", "grad_norm"))
    assert json_in("cut/final/visplan.json")["sampler"]["guidance"] > 1 or "2.1" in family


@pytest.mark.parametrize("family", [*LATENT, "bagel"])
@pytest.mark.slow
def test_a_full_size_config_fits_the_hardware_that_it_names(visplan, family):
    printed = visplan("train", f"editors/{family}-rl", "--dry-run").out
    needed = float(re.search(r"Estimated GPU memory: ([\d.]+)", printed)[1])
    stated = re.search(r"GPUs of (\d+) GB", find_config(f"editors/{family}-rl").read_text())
    assert 0.5 * int(stated[1]) < needed < 0.95 * int(stated[1])


@pytest.mark.gpu
@pytest.mark.usefixtures("compiling", "paid_for_blue")
@pytest.mark.parametrize("family", [*LATENT, "bagel"])
def test_it_trains_on_a_gpu(visplan, family):
    visplan("train", f"debug/{family}", "nft={generations: 2}", *UNTESTED, "out=run")
    assert json_in("run/versions.json")["device"] != "cpu"
    assert all(norm > 0 for _, norm in curve("run", "grad_norm"))


@pytest.mark.slow
def test_the_check_passes_and_the_debug_config_runs_to_its_report(visplan):
    assert "Every part passed" in visplan("check", "debug/editor-rl", "train.batch_size=32").out
    visplan("train", "debug/editor-rl", "out=run", "tracking={offline: true}")
    assert list(Path("run/wandb").rglob("rollouts_*.png"))
    assert len(curve("run", "validation_pass@1")) == 2
    assert json_in("run/eval/summary.json")["errors"] == 0
    visplan(*"generate maze --size 4 --count 1 --split test --out data".split())
    visplan(*"eval --model run/checkpoints/step-00000002 --data data --k 1 --out early".split())
