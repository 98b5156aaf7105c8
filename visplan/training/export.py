"""A finished run or a checkpoint as a folder that stands alone, with a model card."""

import os
import shutil
from itertools import count
from pathlib import Path
from typing import Any

from huggingface_hub import EvalResult, ModelCard, ModelCardData

from visplan.common import files
from visplan.common.console import notice
from visplan.common.errors import UserError
from visplan.common.hub import is_hub_id
from visplan.common.outputs import EXPORT_LIST, OutputFolder, atomic_folder, is_bookkeeping
from visplan.common.yaml_text import card_header
from visplan.data.generated import BENCHMARKS, open_benchmark
from visplan.evaluation.results import SUMMARY, Results
from visplan.evaluation.run_files import find_checkpoint
from visplan.models.loading import BUNDLED_BASE, ModelSource, save_model
from visplan.models.metadata import FILE as METADATA_FILE
from visplan.models.metadata import Base, ModelMetadata, TrainingKeys
from visplan.puzzles.registry import all_tasks
from visplan.reports import text
from visplan.reports.tables import Table
from visplan.training.checkpoint_model import CheckpointSource
from visplan.training.config import to_yaml
from visplan.training.run_folder import RunFolder, model_files

CARD = "README.md"
_TEMPLATE = Path(__file__).with_name("templates") / "model_card.md"


def export_model(run: Path, out: Path, name: str, merge: bool, overwrite: bool) -> None:
    """`name` is what the card's snippet loads."""
    if checkpoint := find_checkpoint(run):
        saved = CheckpointSource(checkpoint)
        _take_folder(out.resolve(), checkpoint, saved.base, overwrite)
        _export_checkpoint(saved, out, name, merge)
        return
    if not run.is_dir():
        raise UserError(f"There is no run folder {run}.")
    source = ModelSource(run)
    if not (source.folder / METADATA_FILE).is_file():
        raise UserError(f"{run} holds no model that visplan trained, and no generated dataset.")
    _take_folder(out.resolve(), source.folder, source.base, overwrite)
    with atomic_folder(out, last=METADATA_FILE) as folder:
        (_write_merged if merge and source.base else _copy)(source, folder)
        files.write_text(folder / CARD, model_card(source.folder, ModelMetadata.read(folder), name))


def _export_checkpoint(checkpoint: CheckpointSource, out: Path, name: str, merge: bool) -> None:
    loaded = checkpoint.load()
    if merge and loaded.metadata.base:
        loaded.model.merge_adapter()
    base = None if merge else loaded.metadata.base
    quantize = loaded.metadata.quantize if base else None
    with atomic_folder(out, last=METADATA_FILE) as folder:
        save_model(loaded.model, folder, adapter=bool(base))
        metadata = loaded.metadata.model_copy(update={"base": base, "quantize": quantize})
        metadata.write(folder)
        if loaded.training_keys:
            loaded.training_keys.write(folder)
        _bundle_base(metadata, checkpoint.base, folder)
        card = model_card(folder, ModelMetadata.read(folder), name, checkpoint.run)
        files.write_text(folder / CARD, card)


def _take_folder(out: Path, model: Path, base: ModelSource | None, overwrite: bool) -> None:
    if model.is_relative_to(out) or out.is_relative_to(model):
        raise UserError(f"{out} overlaps the model itself. Choose another --out.")
    outputs, card = OutputFolder(out, EXPORT_LIST), out / CARD
    if not out.exists() or (out.is_dir() and all(is_bookkeeping(p.name) for p in out.iterdir())):
        return
    is_whole, is_listed = (out / METADATA_FILE).is_file(), outputs.has_written(METADATA_FILE)
    if not (is_listed or (is_whole and card_header(card).get("library_name") == "visplan")):
        raise UserError(f"{out} is not empty, and is no earlier export. Choose another --out.")
    if is_whole and not overwrite:
        raise UserError(f"{out} holds an earlier export. Replace it with --overwrite.")
    while base and Path(base.name).is_absolute():
        if base.folder.is_relative_to(out):
            raise UserError(f"{out} holds the base that this model needs. Choose another --out.")
        base = base.base
    if not is_listed:
        # Nothing shows whether the user has edited an earlier release's card.
        copy = next(p for n in count(1) if not os.path.lexists(p := out / f"README.{n}.md"))
        files.write_bytes(copy, card.read_bytes())
        notice(f"The earlier card is kept as {copy}.")
        outputs.adopt(CARD, *model_files(out, ""))
    outputs.check_free(CARD, METADATA_FILE)


def _write_merged(source: ModelSource, folder: Path) -> None:
    """In fp32, because bf16 would round most of an adapter away."""
    loaded = source.load()
    loaded.model.merge_adapter()
    save_model(loaded.model, folder)
    source.metadata.model_copy(update={"base": None, "quantize": None}).write(folder)
    if loaded.training_keys:
        loaded.training_keys.write(folder)


def _copy(source: ModelSource, folder: Path) -> None:
    skipped = shutil.ignore_patterns(".*", BUNDLED_BASE)
    shutil.copytree(
        source.folder, folder, ignore=skipped, copy_function=shutil.copyfile, dirs_exist_ok=True
    )
    if source.base:
        _bundle_base(source.metadata, source.base, folder)


def _bundle_base(metadata: ModelMetadata, source: ModelSource, folder: Path) -> None:
    """A base that exists only on this machine goes along."""
    if not (base := metadata.base):
        return
    if base.relative:
        _copy(source, folder / BUNDLED_BASE)
        base = Base(name=BUNDLED_BASE, relative=BUNDLED_BASE, digest=base.digest)
        metadata.model_copy(update={"base": base}).write(folder)
    # peft notes the folder that it loaded the base from, which means nothing elsewhere.
    if (path := folder / "adapter_config.json").exists():
        files.write_json(path, files.read_json(path) | {"base_model_name_or_path": base.name})


def model_card(
    source: Path, metadata: ModelMetadata, name: str, run: RunFolder | None = None
) -> str:
    """`source` holds the weights that were exported, and `metadata` is the export's.

    `run` is given for a checkpoint, which has its run's recipe but not its results.
    """
    known, original, beside = all_tasks(), ModelSource(source), RunFolder(source.parent)
    run = run or (beside if source == beside.final else None)
    is_tested = run and source == run.final and (run.eval / SUMMARY).exists()
    results = Results.read(run.eval) if run and is_tested else None
    names = [group.task for group in metadata.trained_on]
    tasks = {task: known[task].description if task in known else "" for task in names}
    # The last kind of puzzle that it learnt, of those that can be generated here.
    group = next((group for group in metadata.trained_on[::-1] if group.task in known), None)
    draws = (known[group.task].form(group.question) if group else original.family.form) == "drawn"
    card = ModelCard.from_template(
        _card_data(metadata, list(tasks), draws, name, results),
        str(_TEMPLATE),
        name=name,
        metadata=metadata,
        draws=draws,
        tasks=tasks,
        group=group,
        seen=TrainingKeys.read(source),
        was_merged=original.metadata.base and not metadata.base,
        stock_note=_stock_note(original),
        **(_recipe(run, metadata) if run else {}),
        **(_results(results) if results else {}),
    )
    return str(card)


def _stock_note(source: ModelSource) -> str:
    """What the family's own pipeline does differently. An adapter's base may be out of reach."""
    try:
        note = getattr(source.family, "stock_pipeline_note", None)
    except UserError:
        return ""
    return str(note(source.sampler)) if note else ""


def _model_index(results: Results, pipeline: str) -> list[EvalResult]:
    """PASS@k in %. The Hub shows these without our warnings, so doubtful scores stay out."""
    summary, data = results.summary, results.manifest["data"]
    if summary["errors"] or results.contamination_warnings() or results.verifier_warnings():
        return []
    # A folder's name is not for publishing, and a part of a benchmark is not the benchmark.
    is_whole = data["name"] in BENCHMARKS and summary["puzzles"] == len(
        open_benchmark(data["name"])
    )
    dataset = data["name"] if is_whole else f"visplan-{'-'.join(results.manifest['verifier'])}"
    questions = summary["by_task"] if len(summary["by_task"]) > 1 else []
    return [
        EvalResult(
            task_type=pipeline,
            dataset_type=dataset,
            dataset_name=f"{dataset}, {config or 'all'} ({scores['puzzles']} puzzles)",
            dataset_config=config,
            dataset_split="test",
            dataset_revision=data["fingerprint"],
            metric_type=name,
            metric_name=f"{name.upper()} (%)",
            metric_value=round(100 * scores[name], 4),
        )
        for config, scores in [
            (None, summary),
            *((f"{q['task']}-{q['question']}", q) for q in questions),
        ]
        for name in text.headline_names(results)
    ]


def _card_data(
    metadata: ModelMetadata, tasks: list[str], draws: bool, name: str, results: Results | None
) -> ModelCardData:
    pipeline = "image-to-image" if draws else "image-text-to-text"
    index = _model_index(results, pipeline) if results else []
    data = ModelCardData(
        library_name="visplan",
        pipeline_tag=pipeline,
        model_name=Path(name).name if index else None,
        eval_results=index or None,
        tags=["visplan", *tasks, *["lora"] * bool(metadata.base)],
    )
    if origin := metadata.origin:
        data.license, data.license_name = origin.licence, origin.licence_name
        if is_hub_id(origin.name):
            data.base_model = origin.name
            data["base_model_relation"] = "adapter" if metadata.base else "finetune"
    return data


def _recipe(run: RunFolder, metadata: ModelMetadata) -> dict[str, Any]:
    if not (config := run.started_with()):
        return {}
    recipe = config.model_dump(mode="json", exclude_none=True, exclude={"out", "tracking"})
    recipe["train"] = {k: v for k, v in recipe["train"].items() if not config.train.is_auto(k)}
    if lora := recipe["model"].get("lora"):
        recipe["model"]["lora"] = Path(lora).name
    elif metadata.base and config.model.base:
        recipe["model"]["base"] = metadata.base.name
    return {"recipe": to_yaml(recipe), "think": config.data.step_by_step}


def _results(results: Results) -> dict[str, Any]:
    folder, names = str(results.folder), text.headline_names(results)
    table = Table.of(
        {key.title(): row[key] for key in ("task", "question", "shape", "size", "puzzles")}
        | {name.upper(): row[name] and 100 * row[name] for name in names}
        | {"Chance": 100 * row["chance"]["pass@1"]}
        for row in results.summary["by_cell"]
    )
    # A warning may name the run's folder, which is not for publishing.
    warnings = (line.replace(folder, "RUN/eval") for line in text.warnings(results, 0))
    return {"table": table.markdown(), "notes": [*text.headlines(results), *warnings]}
