import pytest

from visplan.common.errors import UserError
from visplan.data.generated import GeneratedSet
from visplan.studies.study import load_study
from visplan.training.config import read_config, shipped_configs

SHIPPED = [
    (name, preset)
    for name, path in shipped_configs(studies=True).items()
    for preset in (None, *read_config(path).get("presets", ()))
]


@pytest.mark.parametrize(("name", "preset"), SHIPPED)
def test_shipped_studies_expand_to_different_runs_and_have_a_cpu_preset(name, preset):
    trials = load_study(name, preset=preset).trials()
    assert len({trial.name for trial in trials}) == len(trials) > 1
    assert len({str(trial.values | {"out": None}) for trial in trials}) == len(trials)
    assert (name, "cpu") in SHIPPED or name == "studies/self-conditioning"  # itself for a CPU


def test_scaling_has_the_papers_trials_on_any_editor_and_nested_data():
    trials = load_study("studies/scaling", ["base=editors/bagel", "seeds=0,1"]).trials()
    assert {trial.config.model.base for trial in trials} == {"ByteDance-Seed/BAGEL-7B-MoT"}
    sizes = {(trial.config.data.train[0].count, trial.config.train.steps) for trial in trials}
    assert {count for count, steps in sizes if steps == 1000} == {800, 1600, 3200, 6400}
    assert {steps for count, steps in sizes if count == 6400} == {500, 650, 800, 1000}
    assert len(trials) == 2 * 2 * len(sizes) == 40
    parts = (trial.config.data.train[0] for trial in trials if trial.labels["puzzles"] == "mazes")
    small, large = (
        GeneratedSet(part.model_copy(update={"count": part.count // 200}), "train").puzzle_keys()
        for part in sorted(set(parts), key=lambda part: part.count)[::3]
    )
    assert large[: len(small)] == small


def test_the_command_line_has_the_last_word_and_tracking_is_grouped():
    changes = [
        "train.steps=7",
        "tracking.offline=true",
        "grid.train.lr=1e-4,1E-4",
        "also_test=a.csv",
    ]
    trials = load_study("studies/jigsaw-transfer", changes).trials()
    assert len({trial.name.lower() for trial in trials}) == 6
    for trial in trials:
        assert (trial.config.train.steps, trial.config.data.test[-1].source) == (7, "a.csv")
        assert (trial.config.tracking.group, trial.config.tracking.name) == (
            "jigsaw-transfer",
            trial.name,
        )


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.stpes=3", "Did you mean 'steps'"),
        ("plots.data.x=pairs", "no axis 'pairs'"),
        ("only={train.steps: 7}", "with a label '7'"),
        ("grid.seed=1,2", "is a column"),
        ("grid.train.lr=[]", "no trials"),
        ("data.test=null", "no data.test"),
        (f"seeds={','.join(map(str, range(99)))}", "the limit is 1,000"),
    ],
)
def test_mistakes_are_named_before_anything_runs(override, message):
    with pytest.raises(UserError, match=message):
        load_study("studies/scaling", [override]).trials()
