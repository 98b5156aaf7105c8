"""One evaluation from its arguments, or a series: benchmarks, a suite, or a run's checkpoints."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from visplan.common import files
from visplan.common.console import notice
from visplan.common.distributed import DistributedContext
from visplan.common.errors import UserError
from visplan.data import open_data
from visplan.data.generated import BENCHMARKS
from visplan.data.sets import PuzzleSet
from visplan.data.suite import REPOSITORY, suite_folders
from visplan.evaluation import runner
from visplan.evaluation.eval_config import EvalConfig, Loader, asked_as
from visplan.evaluation.predictors import Predictor
from visplan.evaluation.replacement import folder_for_results, moved, require_whole
from visplan.evaluation.results import AllAttemptsFailedError, Results
from visplan.evaluation.run_files import find_checkpoint, is_checkpoints_folder
from visplan.evaluation.selection import Selection
from visplan.models.hosted.settings import Connection, is_hosted
from visplan.models.settings import Runtime
from visplan.reports import page, series


@dataclass(frozen=True)
class Evaluation:
    config: EvalConfig
    settings: runner.EvalSettings
    name: str | None
    overwrite: bool
    distributed: DistributedContext

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        """From all the arguments of `visplan.evaluate`."""

        def given(*names: str) -> dict[str, Any]:
            return {name: arguments[name] for name in names}

        model, lora = arguments["model"], arguments["lora"]
        if not (callable(model) or isinstance(model, str | os.PathLike)):
            raise UserError(f"A model is a run, a folder, a name or a function, not {model!r:.80}.")
        # Only a text is ever a baseline's, a hosted model's or a function's name.
        model = (
            str(Path(model).expanduser().absolute()) if isinstance(model, os.PathLike) else model
        )
        if isinstance(model, str) and is_checkpoints_folder(Path(model).expanduser()):
            raise UserError(f"Give one checkpoint in {model}, or use `evaluate_checkpoints`.")
        settings = runner.EvalSettings.parse(given("k", "seed", "batch_size", "strategies"), "eval")
        config = EvalConfig(
            model=model,
            sampler=dict(arguments["sampler"] or {}),
            runtime=Runtime.parse(given("precision", "quantize", "attention"), "eval"),
            connection=Connection.parse(arguments["hosted"] or {}, "eval"),
            selection=Selection.parse(given("limit", "shape", "size", "question"), "eval"),
            lora=None if lora is None else Path(lora).expanduser(),
            loader=_loader(checkpoint) if (checkpoint := find_checkpoint(model)) else None,
            **given("data", "split", "step_by_step", "shuffle_pictures", "fit_on", "form"),
        )
        distributed = DistributedContext.launched()
        if distributed.world_size > 1 and isinstance(model, str) and is_hosted(model):
            raise UserError(
                "A hosted model takes one process, which keeps the budget. Use --concurrency."
            )
        if distributed.world_size > 1 and arguments["out"] is None:
            raise UserError("Several processes need a folder that they share. Give `out`.")
        return cls(config, settings, arguments["name"], arguments["overwrite"], distributed)

    def run(self, out: Path) -> Results:
        with folder_for_results(out, self.overwrite, self.distributed) as folder:
            results = self._evaluate(*self.config.open(folder), folder)
            require_whole(results)
        return moved(results)

    def _evaluate(self, predictor: Predictor, puzzles: PuzzleSet, out: Path) -> Results:
        named = replace(predictor, name=self.name or predictor.name)
        return runner.evaluate(named, puzzles, out, self.settings, self.distributed)

    def on_benchmarks(self, out: Path, verbose: bool) -> dict[str, Results]:
        # Each is generated in its turn, so that a refused folder or model shows at once.
        test_sets = ((name, open_data(name, self.config.split)) for name in BENCHMARKS)
        found = self._on_each(test_sets, out)
        if self.distributed.is_main_process:
            with files.claimed(out):
                series.write_benchmarks(found, out, verbose)
        return found

    def on_suite(self, root: Path, out: Path, verbose: bool) -> dict[str, Results]:
        """Evaluates the model on each test folder in a clone of DiffThinker's repository."""
        folders = suite_folders(root)
        if not folders:
            raise UserError(
                f"{root} holds none of DiffThinker's test folders, such as Maze/8_test. "
                f"Clone {REPOSITORY}, and give the clone's path."
            )
        # All are opened first, so that a damaged text file shows before the model has loaded.
        test_sets = {name: open_data(folder, self.config.split) for name, folder in folders.items()}
        found = self._on_each(test_sets.items(), out, series.SUITE_FILES)
        if self.distributed.is_main_process:
            with files.claimed(out):
                series.write_suite(found, out, verbose)
        return found

    def _on_each(
        self,
        test_sets: Iterable[tuple[str, PuzzleSet]],
        out: Path,
        further_files: Sequence[str] = (),
    ) -> dict[str, Results]:
        """The model loads once, and a hosted one has one budget for all the test sets."""
        found: dict[str, Results] = {}
        failures = []
        with self._series(out, found, further_files) as folder:
            predictor = self.config.load(folder)
            asked = partial(asked_as, predictor.form if predictor else None)
            for name, puzzles in test_sets:
                selection = self.config.selection.narrowed(puzzles.entries, asked)
                if selection is None:
                    self._notice(f"Left out {name}, which has none of the chosen puzzles.")
                    continue
                chosen = selection.matching(puzzles.entries, asked)
                if not all(asked(puzzles.entries[index]) for index in chosen):
                    self._notice(f"Left out {name}, whose answers this model cannot give.")
                    continue
                self._notice(f"Evaluating on {name}.")
                config = replace(self.config, data=puzzles.name, selection=selection)
                try:
                    found[name] = self._member(*config.pair(predictor, puzzles), folder, name)
                except AllAttemptsFailedError as error:
                    # The table shows its bounds, so that the other scores are not withheld.
                    found[name] = error.results
                    failures.append(error)
            if not found:
                raise UserError("No benchmark has puzzles that were chosen and fit this model.")
            if len(failures) == len(found):
                raise failures[0]
        return found

    def of_checkpoints(
        self, checkpoints: Mapping[int, Path], out: Path, verbose: bool
    ) -> dict[int, Results]:
        from accelerate.utils.memory import clear_device_cache

        data = open_data(self.config.data, self.config.split)
        found: dict[int, Results] = {}
        with self._series(out, found) as folder:
            for step, checkpoint in checkpoints.items():
                self._notice(f"Evaluating step {step}.")
                loader = _loader(checkpoint)
                config = replace(self.config, model=str(checkpoint), data=data, loader=loader)
                found[step] = self._member(*config.open(folder), folder, series.step_name(step))
                # One model must leave the device before the next is loaded.
                clear_device_cache(garbage_collection=True)
        if self.distributed.is_main_process:
            with files.claimed(out):
                if not self.overwrite:
                    found = series.with_earlier_steps(found, out)
                series.write_curve(found, out, verbose)
        if len(found) < 3:
            self._notice("A run keeps only its latest checkpoints. Raise train.keep_checkpoints.")
        return found

    @contextmanager
    def _series(
        self, out: Path, found: dict[Any, Results], further_files: Sequence[str] = ()
    ) -> Iterator[Path]:
        """Yields the folder to write to. Afterwards, the results in `found` are in `out`."""
        if self.distributed.is_main_process:
            with files.claimed(out):
                series.take_folder(out, further_files)
        with (
            folder_for_results(out, self.overwrite, self.distributed) as folder,
            self.distributed.claimed(folder),
        ):
            yield folder
            for results in found.values():
                require_whole(results)
        found.update({name: moved(results) for name, results in found.items()})

    def _member(self, predictor: Predictor, puzzles: PuzzleSet, out: Path, name: str) -> Results:
        try:
            results = self._evaluate(predictor, puzzles, out / series.RESULTS / name)
        except AllAttemptsFailedError as error:
            self._write_page(error.results, puzzles)
            raise
        self._write_page(results, puzzles)
        return results

    def _write_page(self, results: Results, puzzles: PuzzleSet) -> None:
        if self.distributed.is_main_process:
            page.write_page(results, results.test_set or puzzles)

    def _notice(self, message: str) -> None:
        if self.distributed.is_main_process:
            notice(message)


def _loader(checkpoint: Path) -> Loader:
    from visplan.training.checkpoint_model import CheckpointSource  # it imports torch

    return CheckpointSource(checkpoint).load_for_inference
