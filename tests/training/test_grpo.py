"""GRPO: its rewards, its loss, validation and resumes."""

import json
import shlex
import shutil
from functools import partial
from pathlib import Path

import datasets
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from tests.compatibility.record import INTERRUPTED, RELEASED
from tests.helpers import curve, generated, json_in, lines_in, weights
from tests.models.editors import randomise, tiny
from tests.models.test_vlm import KINDS, REQUESTS
from tests.training.test_vlms import by_length
from visplan import api
from visplan.models.settings import LoraSettings
from visplan.models.vlm.chat import answered
from visplan.puzzles import rewards
from visplan.training.algorithms.grpo import advantages, policy_loss

REWARDS = ["reward", *(f"rewards/{name}/mean" for name in ("solved", "partial_credit", "readable"))]


@pytest.fixture(scope="module")
def warmed(tmp_path_factory):
    """The override for a base that writes a number at times, and otherwise YES or NO."""
    part = {"task": "keydoor", "size": 5, "cell_px": 12}
    overrides = dict.fromkeys(["grpo", "lora", "data.test"]) | {
        "model.architecture": {"layers": 1, "vision_layers": 1},
        "data.train": [part | {"question": name} for name in (*["locate"] * 4, "diagnose")],
        "train": {"steps": 30, "batch_size": 4, "lr": 0.01, "precision": "fp32"},
    }
    run = api.train("debug/grpo", out=tmp_path_factory.mktemp("warmed"), overrides=overrides)
    return f"model={{base: {run}}}"


def test_rewards_are_plain_functions_of_a_datasets_columns():
    (example,) = generated("queens", size=5, count=1, question="coordinates")
    partly = json.dumps(json.loads(example.target_text)[:2])
    chat = [{"role": "assistant", "content": example.target_text}]
    columns = {"task": ["queens"] * 3, "puzzle": [example.puzzle] * 3, "prompts": None}
    replies = [chat, partly, "No idea."]
    assert rewards.solved(replies, **columns) == [1, 0, 0]
    assert rewards.partial_credit(replies, **columns) == [1, 0.4, 0]
    assert rewards.readable(replies, **columns) == [1, 1, 0]


def test_random_replies_earn_nothing(visplan):
    visplan("train", "debug/grpo", "out=run", "data.test=null", "train.steps=2")
    rows = lines_in("run/metrics.jsonl")
    assert [row["completions/clipped_ratio"] < 1 for row in rows] == [True, True]
    assert [row["reward"] for row in rows] == [0, 0]


def test_grpo_goes_on_from_an_adapter_and_resumes(visplan, monkeypatch):
    tuning = "train.steps=1", "data.test=null", "data.validation=null"
    visplan("train", "debug/smolvlm", "out=tuned", *tuning)
    settings = "debug/grpo", "model={base: tuned}", "out=run", "train.batch_size=8"
    settings += ("sampler.max_tokens=6",)
    Path("stop").touch()
    with monkeypatch.context() as warned:
        warned.setenv("VISPLAN_STOP_FILE", "stop")
        assert "step 1 saved" in visplan("train", *settings, status=75).err
    assert "Resuming from step 1" in visplan("train", *settings).err
    assert [row["step"] for row in lines_in("run/metrics.jsonl")] == [1, 2, 3, 4]
    assert json_in("run/final/visplan.json")["base"]["name"].endswith("tuned/final")
    assert json_in("run/eval/summary.json")["errors"] == 0
    drawn = visplan("train", "debug/janus", "--grpo", "train.batch_size=8", status=2)
    assert "this one draws it" in drawn.err
    uneven = visplan("train", "debug/grpo", "train.accumulation=3", status=2)
    assert "multiple of processes × train.accumulation (1 × 3)" in uneven.err


def test_grpo_raises_the_reward(visplan, warmed):
    """The question asks for a number."""
    grpo = "grpo={generations: 16, temperature: 0.6, solved: 0, partial_credit: 0, readable: 1}"
    settings = "train={steps: 16, batch_size: 16, lr: 0.005, precision: fp32}", "data.test=null"
    visplan(
        "train",
        "debug/grpo",
        warmed,
        "out=run",
        "sampler.max_tokens=6",
        "lora=null",
        grpo,
        *settings,
    )
    readable = [row["rewards/readable/mean"] for row in lines_in("run/metrics.jsonl")]
    assert sum(readable[-3:]) / 3 > readable[0] + 0.4


def test_a_cut_off_reply_earns_no_reward_although_its_text_would(visplan, warmed, monkeypatch):
    by_text = []

    def readable(completions, task, puzzle, **columns):
        by_text.extend(rewards.readable(completions, task, puzzle))
        return rewards.readable(completions, task, puzzle, **columns)

    def first_step(tokens):
        settings = f"sampler.max_tokens={tokens} train.steps=1 train.batch_size=32 data.test=null"
        visplan("train", "debug/grpo", warmed, f"out={tokens}", *settings.split())
        return lines_in(f"{tokens}/metrics.jsonl")[0]

    monkeypatch.setattr("visplan.training.algorithms.grpo.readable", readable)
    # Two tokens hold a space and the number. The turn would end with a third.
    cut_off = first_step(2)
    assert any(by_text)
    assert [cut_off[name] for name in (*REWARDS, "grad_norm")] == [0] * 5
    assert first_step(3)["rewards/readable/mean"] > 0


@pytest.mark.parametrize("kind", KINDS)
def test_training_sees_the_probabilities_that_replies_were_sampled_with(kind, tmp_path):
    vlm = tiny("vlm", tmp_path, kind=kind)
    vlm.configure_sampler({"resolution": None, "max_tokens": 4})
    for parameter in vlm.parameters():
        parameter.data *= 6 if parameter.ndim > 1 else 1
    # It would rather write a picture's placeholder, or a row that is no token, than anything else.
    favoured = torch.tensor(
        [vlm.network.config.image_token_id, vlm.network.lm_head.out_features - 1]
    )
    vlm.network.lm_head.register_forward_hook(lambda _, __, out: out.index_fill(-1, favoured, 50))
    rollouts = vlm.roll_out(REQUESTS, 0.8)
    trained = vlm.log_probs([rollout.sample for rollout in rollouts], 0.8)
    torch.testing.assert_close([*trained], [each.log_probs for each in rollouts], atol=1e-3, rtol=0)
    assert all((each < -0.01).all() for each in trained)


def test_grpo_validates_keeps_the_best_weights_and_resumes_exactly(visplan, warmed, monkeypatch):
    held_out = "data.validation={task: keydoor, question: locate, size: 5, cell_px: 12, count: 4}"
    settings = (
        "debug/grpo",
        warmed,
        held_out,
        "validation.every=1",
        "data.test=null",
        "grpo.beta=0.1",
    )
    settings += (
        "sampler.max_tokens=6",
        "train.steps=3",
        "train.batch_size=8",
        "train.accumulation=2",
    )
    visplan("train", *settings, "out=whole")
    Path("stop").touch()
    with monkeypatch.context() as warned:
        warned.setenv("VISPLAN_STOP_FILE", "stop")
        visplan("train", *settings, "out=cut", status=75)
    visplan("train", *settings, "out=cut")
    torch.testing.assert_close(weights("cut"), weights("whole"), rtol=0, atol=0)
    for name in ("reward", "loss", "grad_norm", "kl", "validation_pass@1"):
        assert curve("cut", name) == curve("whole", name)
    assert [kl > 1e-6 for _, kl in curve("cut", "kl")] == [False, True, True]
    scores = curve("cut", "validation_pass@1")
    assert [step for step, _ in scores] == [1, 2, 3]
    assert (
        json_in("cut/final/visplan.json")["weights_step"]
        == max(scores, key=lambda row: row[::-1])[0]
    )


def test_a_run_that_began_under_trl_keeps_its_weights_and_its_optimizer(visplan):
    shutil.copytree(RELEASED / "runs", "runs")
    run = Path("runs/interrupted-grpo")
    file = run / "checkpoints/checkpoint-1/adapter_model.safetensors"
    save_file(trained := {name: value + 1 for name, value in load_file(file).items()}, file)
    # No reply earns a reward, so the second step leaves the weights as they are.
    visplan("train", *shlex.split(INTERRUPTED["interrupted-grpo"]), f"out={run}")
    torch.testing.assert_close(weights(run), trained, rtol=0, atol=0)
    state = torch.load(run / "checkpoints/step-00000002/state.pt")
    assert {each["step"].item() for each in state["optimizer"]["state"].values()} == {2}
    assert len(state["seen"]) == 2


@pytest.mark.slow
def test_the_gradient_is_that_of_trls_trainer_on_the_same_replies(tmp_path):
    trl = pytest.importorskip("trl")
    vlm = tiny("vlm", tmp_path, kind="smolvlm")
    vlm.configure_sampler({"max_tokens": 40})
    vlm.add_adapter(LoraSettings(rank=2))
    chat, request, drawn = vlm.preparer(), REQUESTS[0], {}

    def reward(completions, completion_ids, **_):
        drawn.update(ids=completion_ids, rewards=by_length([c[0]["content"] for c in completions]))
        return drawn["rewards"]

    class Compare(transformers.TrainerCallback):
        def on_pre_optimizer_step(self, *_, **__):
            drawn["theirs"] = [weight.grad.clone() for weight in vlm.trainable().values()]

    row = {
        "prompt": [{"role": "user", "content": request.prompt}],
        "image": chat.picture(request.image),
    }
    options = {"num_generations": 8, "per_device_train_batch_size": 8, "max_completion_length": 40}
    options |= {
        "max_steps": 1,
        "learning_rate": 0,
        "max_grad_norm": 0,
        "beta": 0.5,
        "temperature": 0.8,
    }
    options |= {"use_cpu": True, "bf16": False, "report_to": "none", "save_strategy": "no"}
    # TRL would let a reply hold these, so both sides bar them.
    barred = torch.tensor(
        [
            vlm.network.config.image_token_id,
            *range(len(chat.tokenizer), vlm.network.lm_head.out_features),
        ]
    )
    vlm.network.lm_head.weight.data[barred] = 0
    vlm.network.lm_head.bias = torch.nn.Parameter(
        torch.zeros(vlm.network.lm_head.out_features).index_fill(0, barred, -100),
        requires_grad=False,
    )
    trainer = trl.GRPOTrainer(
        vlm.adapted,
        reward_funcs=reward,
        args=trl.GRPOConfig(str(tmp_path / "trl"), **options),
        train_dataset=datasets.Dataset.from_list([row]),
        processing_class=chat.processor,
        callbacks=[Compare()],
    )
    randomise(vlm)  # only now, so that the policy differs from its reference
    trainer.train()

    samples = [answered(chat.question(request), ids) for ids in drawn["ids"]]
    with torch.no_grad(), vlm.adapted.disable_adapter():
        references = vlm.log_probs(samples, 0.8)
    gains = advantages(torch.tensor(drawn["rewards"]).float(), 8).tolist()
    for sample, gain, reference in zip(samples, gains, references, strict=True):
        sample.details.update(temperature=0.8, loss=partial(policy_loss, gain, 0.5, reference))
    vlm.zero_grad()
    (vlm(samples, 0) / sum(sample.weight for sample in samples)).backward()
    ours = [weight.grad for weight in vlm.trainable().values()]
    assert max(grad.abs().max() for grad in ours) > 1e-3
    torch.testing.assert_close(ours, drawn["theirs"], rtol=1e-3, atol=1e-6)
