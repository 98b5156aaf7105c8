"""An export's model card: its base, how to use it, its results and its recipe."""

from pathlib import Path
from typing import Any

from huggingface_hub import EvalResult, ModelCard, ModelCardData

from visplan.common.files import config_value
from visplan.common.hub import is_hub_id
from visplan.common.publishing import without_paths
from visplan.common.seeds import digest
from visplan.data.generated import BENCHMARKS, open_benchmark
from visplan.evaluation.results import MANIFEST, SUMMARY, Results
from visplan.models.loading import ModelSource
from visplan.models.metadata import ModelMetadata, TrainingKeys
from visplan.models.model import Model
from visplan.models.vlm.snippet import stock_snippet
from visplan.models.vlm.vlm import Vlm
from visplan.puzzles.registry import all_tasks
from visplan.reports import before_after, result_warnings, text
from visplan.reports.comparison import is_complete
from visplan.reports.table import Table
from visplan.training.config import to_yaml
from visplan.training.run_folder import RunFolder

_TEMPLATE = Path(__file__).with_name("templates") / "model_card.md"


def model_card(
    source: ModelSource,
    family: type[Model] | None,
    model: Model | None,
    metadata: ModelMetadata,
    name: str,
    run: RunFolder | None,
) -> str:
    """Returns the card of the weights in `source`. `metadata` and `name` are the export's.

    `family` is None for an editor whose base cannot be fetched. Only a VLM needs `model`, which
    may be without its weights. A checkpoint has its run's recipe, but not its results.
    """
    results = None
    if run and source.folder == run.final and (run.eval / SUMMARY).exists():
        results = Results.read(run.eval)
    known = all_tasks()
    names = [group.task for group in metadata.trained_on]
    tasks = {task: known[task].description if task in known else "" for task in names}
    # The last kind of puzzle that it learnt, of those that can be generated here.
    group = next((group for group in metadata.trained_on[::-1] if group.task in known), None)
    if group:
        draws = known[group.task].form(group.question) == "drawn"
    else:
        draws = family is None or family.form == "drawn"
    # Merging puts a QLoRA adapter on unquantised weights, where it was never tested.
    is_as_tested = metadata.quantize == source.metadata.quantize
    card = ModelCard.from_template(
        _card_data(metadata, list(tasks), draws, name, results if is_as_tested else None),
        str(_TEMPLATE),
        name=name,
        metadata=metadata,
        draws=draws,
        tasks=tasks,
        group=group,
        seen=TrainingKeys.read(source.folder),
        stacked=len(source.adapters),
        was_merged=source.metadata.base and not metadata.base,
        is_as_tested=is_as_tested,
        stock_note=_stock_note(source, family, model, metadata, name, run),
        **(_recipe(run, metadata, len(source.adapters) > 1) if run else {}),
        **(_results(results) if results else {}),
    )
    return str(card)


def _stock_note(
    source: ModelSource,
    family: type[Model] | None,
    model: Model | None,
    metadata: ModelMetadata,
    name: str,
    run: RunFolder | None,
) -> str:
    """Returns how to get the same answers from the family's own library, in Markdown."""
    if not isinstance(model, Vlm):
        note = getattr(family, "stock_pipeline_note", None)
        return str(note(source.sampler)) if note else ""
    config = run and run.started_with()
    tested_with = run and config_value(run.eval / MANIFEST, "runtime")
    dtype = tested_with["weights"] if tested_with else "float32"
    return stock_snippet(model, name, metadata, dtype, bool(config and config.data.step_by_step))


def _model_index(results: Results, pipeline: str) -> list[EvalResult]:
    """Returns PASS@k in %. The Hub shows no warnings beside it, so doubtful scores stay out."""
    summary, data = results.summary, results.manifest["data"]
    if not is_complete(results) or results.contamination_warnings() or results.verifier_warnings():
        return []
    # A folder's name is not for publishing, and a part of a benchmark is not the benchmark.
    is_whole = data["name"] in BENCHMARKS and summary["puzzles"] == len(
        open_benchmark(data["name"])
    )
    dataset = data["name"] if is_whole else f"visplan-{'-'.join(results.manifest['verifier'])}"
    revision = digest(*data["content"].values()) if "content" in data else data["fingerprint"]
    parts: list[tuple[str | None, Any]] = [(None, summary)] if len(summary["tasks"]) == 1 else []
    if len(summary["by_task"]) > 1:
        parts += [(f"{row['task']}-{row['question']}", row) for row in summary["by_task"]]
    return [
        EvalResult(
            task_type=pipeline,
            dataset_type=dataset,
            dataset_name=f"{dataset}, {config or 'all'} ({scores['puzzles']} puzzles)",
            dataset_config=config,
            dataset_split="test",
            dataset_revision=revision,
            metric_type=name,
            metric_name=f"{name.upper()} (%)",
            metric_value=round(100 * scores[name], 4),
        )
        for config, scores in parts
        for name in text.headline_names(results)
    ]


def _card_data(
    metadata: ModelMetadata, tasks: list[str], draws: bool, name: str, results: Results | None
) -> ModelCardData:
    pipeline = "image-to-image" if draws else "image-text-to-text"
    index = _model_index(results, pipeline) if results else []
    tags = ["visplan", *tasks]
    if metadata.base:
        tags.append("lora")
    data = ModelCardData(
        library_name="visplan",
        pipeline_tag=pipeline,
        model_name=Path(name).name if index else None,
        eval_results=index or None,
        tags=tags,
    )
    origin = metadata.origin
    if origin:
        data.license, data.license_name = origin.licence, origin.licence_name
        if is_hub_id(origin.name):
            data.base_model = origin.name
            data["base_model_relation"] = "adapter" if metadata.base else "finetune"
    return data


def _recipe(run: RunFolder, metadata: ModelMetadata, is_stack: bool) -> dict[str, Any]:
    """Returns the run's config for the card, without the paths of the user's disk."""
    config = run.started_with()
    if config is None:
        return {}
    recipe = config.model_dump(mode="json", exclude_none=True, exclude={"out", "tracking"})
    recipe["train"] = {k: v for k, v in recipe["train"].items() if not config.train.is_auto(k)}
    if config.model.lora:
        recipe["model"]["lora"] = Path(config.model.lora).name
    elif is_stack:  # it started from the run before it, whose folder is not for publishing
        recipe["model"]["base"] = Path(str(config.model.base).removesuffix("/final")).name
    elif metadata.base and config.model.base:
        recipe["model"]["base"] = metadata.base.name
    return {"recipe": to_yaml(without_paths(recipe)), "think": config.data.step_by_step}


def _results(results: Results) -> dict[str, Any]:
    folder, names = str(results.folder), text.headline_names(results)
    table = Table.of(
        {key.title(): row[key] for key in ("task", "question", "shape", "size", "puzzles")}
        | {name.upper(): row[name] and 100 * row[name] for name in names}
        | {"Chance": 100 * row["chance"]["pass@1"]}
        for row in results.summary["by_cell"]
    )
    # A warning may name the run's folder, which is not for publishing.
    warnings = (line.replace(folder, "RUN/eval") for line in result_warnings.warnings(results, 0))
    values: dict[str, Any] = {
        "table": table.markdown(),
        "notes": [*text.headlines(results), *warnings],
    }
    compared = before_after.before_and_after(results)
    if compared:
        values["before_and_after"] = f"{before_after.CAPTION}\n\n{compared.markdown()}"
    return values
