"""The names, flags and config keys that the released user docs show still work.

`documented.json` lists those flags and keys, with their defaults. Anything may be added to them.
"""

import inspect
import re
from pathlib import Path
from pkgutil import resolve_name

import pytest

from tests.compatibility.record import RELEASED
from tests.helpers import json_in
from visplan.cli.app import app
from visplan.models.families import family_named
from visplan.models.hosted.settings import Sampler
from visplan.puzzles.registry import puzzle_settings
from visplan.studies.study import Plot, Study, load_study
from visplan.training.config import RunConfig, load_config

DOCUMENTED = json_in(Path(__file__).with_name("documented.json"))
# CHANGELOG.md has the upgrade steps for these. Each key and its released default have a new one.
NEW_DEFAULTS = {("resolution", 512): 1024, ("tiles", False): None}
VALUES = {
    "--split": "test",
    "--precision": "bf16",
    "--quantize": "nf4",
    "--form": "drawn",
    "--format": "verl",
}

# Each function's positional arguments in order, and after the star its keywords.
FUNCTIONS = {
    "visplan:generate": "task * count split out workers overwrite size",
    "visplan:train": "config * out overrides grpo dry_run verbose",
    "visplan:evaluate": "model data * k out split seed batch_size sampler precision quantize form "
    "step_by_step strategies shuffle_pictures fit_on hosted limit shape size question lora name "
    "overwrite verbose",
    "visplan:evaluate_benchmarks": "model * out k",
    "visplan:evaluate_checkpoints": "run data * out k",
    "visplan:score": "data answers * out split overwrite verbose",
    "visplan:vote": "results data * out split overwrite verbose",
    "visplan:rescore": "results * data split verbose",
    "visplan:report": "results * out names pictures overwrite",
    "visplan:load_results": "path *",
    "visplan:verify": "example answer *",
    "visplan:show": "what answer * count data",
    "visplan:register_task": "task *",
    "visplan:register_family": "name family *",
    "visplan.data:open_data": "source *",
    "visplan.data:stream": "task * rank world_size seed",
    "visplan.data.queens_levels:QueensLevels": "file * style cell_px",
    "visplan.models.families:register_family": "name family *",
    "visplan.models.interface:Request": "image prompt * seed",
    "visplan.models.loading:load_solver": "source *",
    "visplan.puzzles:verify": "example answer *",
    "visplan.puzzles.alignment:align": "picture drawing *",
    "visplan.puzzles.rewards:solved": "completions * task puzzle",
    "visplan.puzzles.rewards:partial_credit": "completions * task puzzle",
    "visplan.puzzles.rewards:readable": "completions * task puzzle",
}
# The other names, by the module or the class that has them.
MEMBERS = {
    "visplan": "Results UserError",
    "visplan:Results": "to_pandas",
    "visplan.models.editors.flow": "FlowEditor",
    "visplan.models.families": "FAMILIES PUBLISHED",
    "visplan.models.interface": "Reply",
    "visplan.models.model": "Sample",
    "visplan.models.model:Model": "preparer forward answer architecture_settings "
    "objective_settings sampler_settings lora_targets is_trained recognises create outline load "
    "save blocks checkpoint_gradients precompute footprint",
    "visplan.models.pretrained": "TransformersModel",
    "visplan.puzzles": "ANSWER_ALONE Combination Example Extent Several Verdict digest example_of "
    "register_task split_by_hash write_centred",
    "visplan.puzzles:BoardPuzzle": "to_json from_json",
    "visplan.puzzles:PuzzleSettings": "choices check extent sample render",
    "visplan.puzzles:Task": "read judge_text chance guess description metrics traits facets "
    "partial_credit blind_settings hand_tool hand_tool_options",
    "visplan.puzzles:DrawnTask": "judge_drawing draw reask draw_by_hand",
    "visplan.puzzles.registry": "TASKS",
    "visplan.puzzles.replies.sequences": "read_grid read_cells read_moves read_numbers",
}


def assert_within(old, new, place=""):
    """`new` may have more keys. It may leave out a key that is None."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert_within(value, new.get(key), f"{place}.{key}")
    elif isinstance(old, list):
        for index, pair in enumerate(zip(old, new, strict=True)):
            assert_within(*pair, f"{place}.{index}")
    else:
        assert old == new, place


def test_every_function_takes_its_arguments():
    for name, arguments in FUNCTIONS.items():
        positional, keywords = (part.split() for part in arguments.split("*"))
        signature = inspect.signature(resolve_name(name))
        assert list(signature.parameters)[: len(positional)] == positional, name
        signature.bind(*positional, **dict.fromkeys(keywords))


def test_every_other_name_exists():
    for owner, names in MEMBERS.items():
        missing = [name for name in names.split() if not hasattr(resolve_name(owner), name)]
        assert missing == [], owner


def test_the_released_examples_run(monkeypatch, tmp_path):
    from visplan.data import stream
    from visplan.puzzles.rewards import partial_credit, readable, solved

    rows = stream("maze", shape="square,hexagon", size="4-8", seed=1, rank=0, world_size=2)
    assert {"image", "prompt", "target_image", "puzzle"} <= set(next(iter(rows)))

    row = next(iter(stream("keydoor", question="plan")))
    for reward in (solved, partial_credit, readable):
        assert reward([row["target_text"], "?"], ["keydoor"] * 2, [row["puzzle"]] * 2) == [1, 0]

    monkeypatch.chdir(RELEASED)
    card = Path("exported/README.md").read_text()
    snippet = re.search(r"(?s)```python\n(.*?)```", card)[1]
    exec(snippet.replace("answer.png", str(tmp_path / "answer.png")), {})
    assert (tmp_path / "answer.png").is_file()


@pytest.mark.parametrize("command", DOCUMENTED["flags"])
def test_every_flag_is_taken_and_explained_and_keeps_its_default(visplan, command):
    flags = DOCUMENTED["flags"][command]
    explained = visplan(command, "--help").out
    assert [flag for flag in flags if not re.search(rf"{flag}(?![\w-])", explained)] == []

    def parsed(chosen):
        words = [command, "maze"] if command not in ("eval", "score", "play") else [command]
        for flag in chosen:
            words += [flag] if flags[flag] is False else [flag, VALUES.get(flag, "2")]
        _, given, _ = app.parse_args(words, exit_on_error=False, print_error=False)
        given.apply_defaults()
        return given.arguments

    least = parsed(flag for flag, default in flags.items() if default == "required")
    assert not flags or parsed(flags) != least
    for flag, default in flags.items():
        if default not in ("required", None):
            assert str(least[flag.removeprefix("--").replace("-", "_")]) == str(default), flag


@pytest.mark.parametrize("algorithm", DOCUMENTED["algorithms"])
def test_every_key_of_a_config_is_taken_and_keeps_its_default(algorithm):
    every_key = DOCUMENTED["config"] | {algorithm: DOCUMENTED["algorithms"][algorithm]}
    fewest_keys = {
        "out": "run",
        "model": {"base": "visplan-maze"},
        "data": {"train": {"task": "keydoor"}},
        "train": {"steps": 1},
        "lora": {},
        "tracking": {},
        algorithm: {},
    }
    for given in (every_key, fewest_keys):
        assert_within(every_key, RunConfig.parse(given).model_dump(mode="json"))


@pytest.mark.parametrize("name", DOCUMENTED["families"])
def test_every_key_of_a_family_is_taken_and_keeps_its_default(name):
    for section, recorded in DOCUMENTED["families"][name].items():
        settings = getattr(family_named(name), f"{section}_settings")
        assert_within(recorded, settings.parse(recorded).model_dump(mode="json"), section)
        changed = {key: new for (key, old), new in NEW_DEFAULTS.items() if recorded.get(key) == old}
        assert_within(recorded | changed, settings.parse({}).model_dump(mode="json"), section)


def test_every_key_of_a_task_a_hosted_model_and_a_study_is_taken():
    for name, recorded in DOCUMENTED["tasks"].items():
        for given in (recorded, {"task": name, "size": 5}):
            assert_within(recorded, puzzle_settings(given).model_dump(mode="json"), name)
    hosted = DOCUMENTED["hosted_sampler"]
    for given in (hosted, {}):
        assert_within(hosted, Sampler.parse(given).model_dump(mode="json"))
    assert set(DOCUMENTED["study_keys"]) <= set(Study.model_fields)
    assert set(DOCUMENTED["plot_keys"]) <= set(Plot.model_fields)


def test_every_shipped_config_keeps_its_name():
    assert all(load_config(name).train.steps for name in DOCUMENTED["shipped_configs"])
    assert all(load_study(name).grid for name in DOCUMENTED["shipped_studies"])
