from collections import Counter
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.helpers import curve, json_in, lines_in, weights
from tests.pairs import save_as_spreadsheet, write_pairs
from visplan.common.errors import UserError
from visplan.training.data_settings import DataSettings
from visplan.training.dataloader import RunData, shares_of, source_at

MAZES = {"task": "maze", "size": 4, "cell_px": 8}
OWN = ["data.train={source: mine/train.csv}", "data.validation=mine/val.csv", "data.test=null"]


@pytest.fixture
def mine(visplan):
    rows = write_pairs("mine", 7)
    save_as_spreadsheet("mine/train.csv", rows[:6])
    save_as_spreadsheet("mine/val.csv", rows[5:])


@settings(max_examples=25)
@given(st.lists(st.sampled_from([0.1, 0.7, 1, 2, 3, 10]), min_size=1, max_size=4))
def test_sources_take_their_shares_and_skip_none_of_their_samples(given_weights):
    shares, counts = shares_of(given_weights), Counter()
    for index in range(200):
        number, turn = source_at(shares, index)
        assert turn == counts[number]
        counts[number] += 1
        for each, weight in enumerate(given_weights):
            assert abs(counts[each] - (index + 1) * weight / sum(given_weights)) < len(shares)


def test_own_and_generated_sources_mix_by_weight_without_held_out_pairs(mine):
    train = [{"source": "mine/train.csv", "weight": "3"}, MAZES]
    parsed = DataSettings.parse({"train": train, "validation": "mine/val.csv"})
    assert DataSettings.parse(parsed.model_dump(mode="json")) == parsed
    data = RunData(parsed, 0, "drawn")
    examples = [data.training_example(index) for index in range(20)]
    own = [example.prompt[-1] for example in examples if example.task != "maze"]
    epochs = [own[:5], own[5:10], own[10:]]
    assert [sorted(epoch) for epoch in epochs] == [list("01234")] * 3
    assert epochs[0] != epochs[1]
    again = RunData(parsed, 0, "drawn")
    assert [again.training_example(i).id for i in (17, 3)] == [examples[i].id for i in (17, 3)]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"train": ["mine/train.csv", MAZES]}, "or a `weight`"),
        ({"train": MAZES | {"weight": 0}}, "greater than 0"),
        ({"train": MAZES, "weights": [1, 2]}, "one number for each part"),
        ({"train": MAZES, "test": "mine/val.csv"}, "no verifier"),
        ({"train": {"source": "mine/val.csv", "columns": {"picture": "a"}}}, "'image', 'prompt'"),
    ],
)
def test_data_that_cannot_work_is_refused(mine, data, message):
    with pytest.raises(UserError, match=message):
        RunData(DataSettings.parse(data), 0, "drawn")


def test_an_editor_learns_a_mixture_and_resumes_exactly(visplan, mine):
    mixed = "data.train=[{source: mine/train.csv, weight: 2}, {task: maze, size: 4, cell_px: 8}]"
    command = ["train", "debug/builtin", *OWN, mixed, "validation.every=2"]
    visplan(*command, "out=whole")
    visplan(*command, "out=parts", "train.steps=3")
    visplan(*command, "out=parts")
    torch.testing.assert_close(weights("parts"), weights("whole"), rtol=0, atol=0)
    losses = dict(curve("whole", "validation_loss"))
    assert list(losses) == [2, 4, 6]
    assert dict(curve("parts", "validation_loss")) == losses
    assert json_in("whole/final/visplan.json")["weights_step"] == min(losses, key=losses.get)
    first, _ = lines_in("whole/samples/step-00000006/samples.jsonl")
    with Image.open(Path("whole/samples/step-00000006", first["file"])) as strip:
        assert strip.size == (3 * 32, 32)

    Image.new("RGB", (32, 32)).save("mine/after/é 0.png")
    assert "targets" in visplan(*command, "out=parts", "train.steps=8", status=2).err


def test_a_vlm_trains_on_a_list_and_its_replies_are_shown(visplan, mine):
    visplan("train", "debug/smolvlm", *OWN, "out=run", "train.steps=2")
    samples = lines_in("run/samples/step-00000002/samples.jsonl")
    assert [row["target_text"] for row in samples] == ["005", "006"]
    assert curve("run", "validation_loss")[0][1] > 0
    assert "no verifier" in visplan("train", "debug/grpo", *OWN, "out=rl", status=2).err


@pytest.mark.slow
def test_the_real_smolvlm_trains_on_a_spreadsheets_list(visplan, mine):
    from huggingface_hub import try_to_load_from_cache

    name = "HuggingFaceTB/SmolVLM-256M-Instruct"
    cache = Path.home() / ".cache/huggingface/hub"
    if not isinstance(file := try_to_load_from_cache(name, "model.safetensors", cache), str):
        pytest.skip(f"{name} is not downloaded")
    small = ["train.steps=2", "train.batch_size=1", "train.accumulation=1", "sampler.max_tokens=4"]
    checks = ["validation.every=1", "validation.samples=1", "train.warmup_steps=0"]
    base = f"model.base={Path(file).parent}"
    visplan("train", "vlms/smolvlm", base, *OWN, *small, *checks, "out=run")
    (_, first), (_, second) = curve("run", "validation_loss")
    assert second < first
