"""A run's folder, and what must stay the same for the run to resume."""

import glob
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from visplan.common import files
from visplan.common.console import notice, warn
from visplan.common.content import file_digest
from visplan.common.errors import UserError, check_format
from visplan.common.outputs import OutputFolder
from visplan.common.versions import software_versions
from visplan.evaluation.result_files import recognised
from visplan.evaluation.run_files import (
    BASE_EVAL,
    CHECKPOINT_FILES,
    EVAL,
    OTHER_TESTS,
    results_of_tests,
    saved_checkpoints,
    step_of,
)
from visplan.models.metadata import FILE as METADATA_FILE
from visplan.models.metadata import ModelMetadata
from visplan.models.model_files import MODEL_FILES, PIPELINE_INDEX
from visplan.training.config import RunConfig, to_yaml

FORMAT = 1

_MARKER, _CONFIG, _VERSIONS = "run.json", "config.yaml", "versions.json"
_KEYS = ("config", "inputs", "chosen_keys", "merged_base", "holds_out_pictures")
_CACHE_FILES = ("cache/" + "[0-9a-f]" * 32, "cache/." + "[0-9a-f]" * 32)  # named by their content
_SHARDS = [f"{stem}-?????-of-?????.safetensors" for stem in ("model", "diffusion_pytorch_model")]
_SAVED_FILES = [*MODEL_FILES, *_SHARDS]


@dataclass(frozen=True)
class StoredRun:
    """What a folder says of the run that it holds."""

    config: RunConfig
    inputs: dict[str, Any]  # digests of its data and of its base
    chosen_keys: list[str]  # such as `sampler.steps`: those that the user set, and no default
    # Whether the base's adapters were merged into its 4-bit weights. Such a run goes on so.
    has_merged_base: bool
    finished_at: int  # the last step of `final/`, or 0
    step: int  # the furthest that it has come

    def defaults(self, section: str, more: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Returns those of a section's values, and of `more`, that the user left to a default."""
        values = dict(getattr(self.config, section)) | dict(more or {})
        return {key: values[key] for key in values if f"{section}.{key}" not in self.chosen_keys}


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.outputs = path, OutputFolder(path)
        self.checkpoints, self.metrics = path / "checkpoints", path / "metrics.jsonl"
        self.base = path / "base"  # the random weights of a run whose config names no base
        self.cache, self.final, self.eval = path / "cache", path / "final", path / EVAL

    def mark(self) -> None:
        """Takes the folder for a run, unless someone else's files are in the way."""
        if self.outputs.recognise(_MARKER, _KEYS, self._unlisted_files()):
            self.outputs.check_free(_VERSIONS)
        else:
            ours = [self.checkpoints, self.metrics, self.base, self.cache, self.final, self.eval]
            names = [_CONFIG, _VERSIONS, "samples", BASE_EVAL, OTHER_TESTS]
            names += [path.name for path in ours]
            self.outputs.take(_MARKER, _KEYS, names)
            files.write_json(self.path / _MARKER, {"format": FORMAT})
        self.outputs.reserve(self.metrics.name).open("a").close()

    def _unlisted_files(self) -> Iterator[str]:
        """The patterns of what an earlier release wrote here, without listing it."""
        yield from (_VERSIONS, self.metrics.name)
        started = files.config_value(self.path / _MARKER, "config")
        if started and (self.path / _CONFIG).is_file():
            with suppress(UserError):
                if files.read_text(self.path / _CONFIG) == to_yaml(started):
                    yield _CONFIG
        for kind in ("step", "best"):
            yield from (f"checkpoints/{kind}-{'[0-9]' * 8}/{name}" for name in CHECKPOINT_FILES)
        for folder in (self.base, self.final):
            yield from model_files(self.path, f"{folder.name}/")
        for listed in self.path.glob("samples/step-*/samples.jsonl"):
            names = [listed.name, *(row["file"] for row in files.read_json_lines(listed))]
            yield from (glob.escape(f"samples/{listed.parent.name}/{name}") for name in names)

    def clear_cache(self) -> None:
        # Loader processes write these by the thousand, so they are listed only now.
        self.outputs.adopt(*_CACHE_FILES)
        self.outputs.remove(self.cache.name)

    def _has_progress(self) -> bool:
        return (self.final / METADATA_FILE).exists() or bool(saved_checkpoints(self.checkpoints))

    def stored_run(self) -> StoredRun | None:
        """Returns None until there is any progress to lose."""
        if not self._has_progress():
            return None
        stored = files.read_json(self.path / _MARKER)
        check_format(stored.get("format"), FORMAT, str(self.path))
        config = RunConfig.parse(stored.get("config"), str(self.path / _MARKER))
        steps = [self.finished_at(), *map(step_of, saved_checkpoints(self.checkpoints))]
        return StoredRun(
            config,
            stored.get("inputs", {}),
            stored.get("chosen_keys", []),
            # Releases without this key always merged. Only under QLoRA is that another model.
            has_merged_base=bool(stored.get("merged_base", config.model.quantize)),
            finished_at=steps[0],
            step=max(steps),
        )

    def started_with(self) -> RunConfig | None:
        stored = self.stored_run()
        return stored.config if stored else None

    def has_merged_base(self) -> bool:
        stored = self.stored_run()
        return stored is not None and stored.has_merged_base

    def inputs(self) -> dict[str, Any]:
        """Returns the digests of the data and the base, which a run without steps has too."""
        return files.config_value(self.path / _MARKER, "inputs") or {}

    def holds_out_pictures(self) -> bool:
        """A run that began by holding out keys alone goes on with the data that this gave it."""
        if not self._has_progress():
            return True
        return bool(files.config_value(self.path / _MARKER, "holds_out_pictures"))

    def record(
        self, config: RunConfig, given: RunConfig, inputs: dict[str, Any], hardware: dict[str, Any]
    ) -> None:
        """Users edit config.yaml and launch it, so a resume is checked against a copy."""
        earlier = self.stored_run()
        stored = {
            "format": FORMAT,
            "config": config.as_dict(),
            "inputs": inputs,
            "chosen_keys": earlier.chosen_keys if earlier else _chosen_keys(given),
            "merged_base": earlier is not None and earlier.has_merged_base,
            "holds_out_pictures": self.holds_out_pictures(),
        }
        files.write_json(self.path / _MARKER, stored)
        self.write_config(config)
        self.outputs.write_json(_VERSIONS, software_versions() | hardware)

    def record_inputs(self, inputs: dict[str, Any]) -> None:
        """For a run that took no step this time, once its tests have agreed with these inputs."""
        stored = files.read_json(self.path / _MARKER)
        if stored.get("inputs") != inputs:
            files.write_json(self.path / _MARKER, stored | {"inputs": inputs})

    def write_config(self, config: RunConfig) -> None:
        if self.outputs.is_free(_CONFIG):
            self.outputs.write(_CONFIG, to_yaml(config.as_dict()))
        else:
            warn(
                f"{self.path / _CONFIG} has been edited, so it stays as it is. The settings of "
                f"the last training are in {_MARKER}."
            )

    def finished_at(self) -> int:
        return ModelMetadata.read(self.final).last_step or 0

    def set_result_aside(self, last_step: int) -> None:
        """A run that goes on keeps the result that it had."""
        earlier = self.path / "earlier" / f"step-{last_step:08}"
        metadata = ModelMetadata.read(self.final)
        tests = list(map(recognised, results_of_tests(self.path)))
        if not (any(test.listed("*") for test in tests) or self.outputs.listed(self.final.name)):
            return
        for test in tests:
            test.move("", earlier / test.path.relative_to(self.path))
        self.outputs.move(self.final.name, earlier / self.final.name)
        if metadata.base and metadata.base.relative:
            moved = earlier / self.final.name
            relative = os.path.relpath(self.final / metadata.base.relative, moved)
            base = metadata.base.model_copy(update={"relative": relative})
            metadata.model_copy(update={"base": base}).write(moved)
        notice(f"The result of step {last_step} is now in {earlier}.")


def lora_digest(config: RunConfig) -> str | None:
    """Returns a digest of the file in `model.lora`, or None if there is none."""
    if not config.model.lora:
        return None
    path = Path(config.model.lora).expanduser()
    weights = [path] if path.is_file() else sorted(path.glob("*.safetensors"))
    return " ".join(map(file_digest, weights)) or None


def _chosen_keys(given: RunConfig) -> list[str]:
    sections = {
        "model": given.model.model_fields_set,
        "train": given.train.model_fields_set,
        "objective": given.objective,
        "sampler": given.sampler,
    }
    return sorted(f"{section}.{key}" for section, keys in sections.items() for key in keys)


def model_files(root: Path, prefix: str) -> Iterator[str]:
    """The patterns of a model that an earlier release saved in `root / prefix`, and of its base."""
    index = root / prefix / PIPELINE_INDEX
    parts = [
        f"{glob.escape(part)}/" for part in (files.read_json(index) if index.is_file() else ())
    ]
    yield from (f"{prefix}{part}{name}" for part in ["", *parts] for name in _SAVED_FILES)
    if ModelMetadata.read(root / prefix).base and (root / prefix / "base").is_dir():
        yield from model_files(root, f"{prefix}base/")


def exported_files() -> list[str]:
    """As `model_files`, for an export whose folders cannot be looked into, as on the Hub."""
    parts = "transformer vae scheduler processor text_encoder text_encoder_2 tokenizer tokenizer_2"
    folders = ["", *(f"{part}/" for part in parts.split())]
    return list(map("".join, product(("", "base/", "base/base/"), folders, _SAVED_FILES)))
