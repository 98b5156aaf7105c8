from pathlib import Path

import pytest

from tests.helpers import generated
from visplan.common.errors import UserError
from visplan.training.data_settings import DataSettings
from visplan.training.dataloader import RunData

MAZES = {"task": "maze", "size": 5, "cell_px": 8}


def ids(data, count):
    return [data.training_example(index).id for index in range(count)]


def test_each_epoch_has_every_puzzle_once_in_a_new_order():
    settings = DataSettings.parse({"train": MAZES | {"count": 9}})
    drawn = ids(RunData(settings, seed=0, form="drawn"), 18)
    assert len(set(drawn)) == len(set(drawn[:9])) == len(set(drawn[9:])) == 9
    assert drawn[:9] != drawn[9:]
    assert (
        drawn
        == ids(RunData(settings, seed=0, form="drawn"), 18)
        != ids(RunData(settings, seed=1, form="drawn"), 18)
    )


def test_held_out_puzzles_are_never_trained_or_validated_on(visplan):
    visplan(*"generate maze --size 3 --count 12 --cell-px 20 --out leaky".split())
    leaky = {"source": "leaky", "split": "train"}
    parts = {"train": MAZES | {"size": 3}, "validation": leaky, "test": leaky | {"count": 4}}
    data = RunData(DataSettings.parse(parts), seed=0, form="drawn")
    test, validation = set(data.test.puzzle_keys()), set(data.validation.puzzle_keys())
    assert (len(test), len(validation), len(test | validation)) == (4, 8, 12)

    def trained(run_data):
        return {run_data.training_example(index).key for index in range(200)}

    assert (
        trained(RunData(DataSettings.parse({"train": parts["train"]}), seed=0, form="drawn")) & test
    )
    assert not trained(data) & (test | validation)
    with pytest.raises(UserError, match=r"Every puzzle of data.train is also held out"):
        RunData(DataSettings.parse({"train": leaky, "test": leaky}), seed=0, form="drawn")


def test_a_curriculum_runs_its_stages_in_order():
    stages = [{"samples": 3, "train": MAZES | {"size": size}} for size in (3, 4)]
    data = RunData(DataSettings.parse({"train": MAZES, "curriculum": stages}), 0, "drawn")
    assert [data.training_example(index).size for index in range(8)] == [3, 3, 3, 4, 4, 4, 5, 5]
    assert [group.size for group in data.trained_on] == [3, 4, 5]


def test_own_data_is_held_out_by_its_pixels_and_its_question(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    maze = {"task": "maze", "size": 4, "cell_px": 10, "count": 3}
    picture = generated(split="train", **maze)[0].image
    picture.save("test.png")
    picture.save("same.bmp")
    Path("test.csv").write_text("file,question,answer\ntest.png,How wide?,4\n")
    Path("pairs.csv").write_text("image,prompt,target_text\nsame.bmp,How wide?,4\nsame.bmp,Why?,so")

    def trained_on(train):
        settings = DataSettings.parse({"train": train, "test": "test.csv"})
        return RunData(settings, 0, "written").fixed_sources[0]

    assert [example.prompt for example in trained_on("pairs.csv")] == ["Why?"]
    assert len(trained_on(maze)) == 2
