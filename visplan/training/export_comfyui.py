"""A run, a checkpoint or an export as one LoRA file for ComfyUI and DiffSynth-Studio."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from safetensors import SafetensorError

from visplan.common.console import warn
from visplan.common.errors import UserError
from visplan.common.outputs import OutputFolder, export_folder
from visplan.common.publishing import without_paths
from visplan.evaluation.run_files import find_checkpoint
from visplan.models.comfyui import LAYOUTS, write_lora
from visplan.models.comfyui_usage import usage
from visplan.models.families import family_named
from visplan.models.loading import ModelSource
from visplan.models.lora_files import LowRank
from visplan.models.metadata import FILE as METADATA_FILE
from visplan.models.metadata import Base, ModelMetadata
from visplan.models.model import Model
from visplan.training.checkpoint_model import CheckpointSource
from visplan.training.export import refuse_merged_base

_SUFFIX = ".safetensors"
_PLAIN_EXPORT = "Export it without --format."


def export_comfyui(run: Path, out: Path, overwrite: bool = False) -> tuple[Path, str]:
    """Writes the file into the folder `out`. Returns its path, and how to use it in those tools.

    The file has the run's name, which tells it from the others in ComfyUI's folder of LoRAs.
    """
    run, out = run.expanduser(), out.expanduser()
    folder = find_checkpoint(run)
    if folder:
        checkpoint = CheckpointSource(folder)
        base = checkpoint.base if checkpoint.config.lora else None
        family = _check(run, checkpoint.family, base, checkpoint.run.has_merged_base())
        _check_apart(out.resolve(), checkpoint.folder, checkpoint.base)
        name = f"{checkpoint.run.path.name}-{checkpoint.folder.name}{_SUFFIX}"
        with export_folder(out) as outputs, TemporaryDirectory(prefix="visplan-") as saved:
            _take_folder(outputs, overwrite)
            source = checkpoint.save_adapter(Path(saved))
            return out / name, _write(run, source, family, outputs, name)

    if not run.is_dir():
        raise UserError(f"There is no run folder {run}.")
    source = ModelSource(run)
    if not (source.folder / METADATA_FILE).is_file():
        raise UserError(
            f"{run} holds no model that visplan trained. --format comfyui takes a run, one of its "
            "checkpoints, or a model folder that `visplan export` wrote."
        )
    is_merged = bool(source.metadata.base and source.metadata.base.merged)
    family = _check(run, source.family, source.base, is_merged)
    _check_apart(out.resolve(), source.folder, source)
    named = source.folder.parent if source.folder.name == "final" else source.folder
    name = f"{named.name}{_SUFFIX}"
    with export_folder(out) as outputs:
        _take_folder(outputs, overwrite)
        return out / name, _write(run, source, family, outputs, name)


def _check(run: Path, family: type[Model], base: ModelSource | None, is_merged: bool) -> str:
    """Refuses a model that no LoRA for those tools can equal, and returns its family's name.

    `base` is the model under it, if it is an adapter.
    """
    # A plugin's subclass is refused too, because it may compute something else.
    names = [name for name in LAYOUTS if family is family_named(name)]
    if not names:
        raise UserError(
            f"ComfyUI and DiffSynth-Studio cannot load a LoRA for the model in {run} "
            f"({family.registered_name or family.__name__}). --format comfyui is for the families "
            f"{', '.join(LAYOUTS)}. {_PLAIN_EXPORT}"
        )
    if base is None:
        raise UserError(
            f"{run} is a whole model, and --format comfyui writes only a LoRA. Give a run that "
            "was trained with `lora`, or its export without --merge."
        )
    refuse_merged_base(run, base, is_merged)
    if base.foundation.metadata.last_step is not None:
        raise UserError(
            f"{run} is an adapter for {base.foundation.name}, whose own weights were tuned. On the "
            f"published model, its LoRA alone would be another model. {_PLAIN_EXPORT}"
        )
    return names[0]


def _check_apart(out: Path, model: Path, stack: ModelSource) -> None:
    below = [each.folder for each in (*stack.adapters, stack.foundation) if _is_local(each)]
    # One more weights file in a model's folder would change that model's digest.
    if any(folder.is_relative_to(out) or out.is_relative_to(folder) for folder in (model, *below)):
        raise UserError(f"{out} overlaps the model or its base. Choose another --out.")


def _take_folder(outputs: OutputFolder, overwrite: bool) -> None:
    if outputs.is_empty():
        return
    out = outputs.path
    written = outputs.listed("*")
    if len(written) != 1 or not written[0].endswith(_SUFFIX):
        raise UserError(
            f"{out} is not empty, and is no earlier export of this format. Choose another --out."
        )
    if not overwrite:
        raise UserError(f"{out} holds an earlier export. Replace it with --overwrite.")


def _is_local(source: ModelSource) -> bool:
    return Path(source.name).is_absolute()


def _write(run: Path, source: ModelSource, family: str, outputs: OutputFolder, name: str) -> str:
    """Writes the whole stack as one file, and returns the advice on its use."""
    editor = source.outline()
    if editor.sampler.self_conditioning:
        raise UserError(
            f"{run} samples with self-conditioning, which ComfyUI and DiffSynth-Studio lack. "
            "Export it without --format: its card has the lines that diffusers needs."
        )
    base = _base_without_paths(run, source)
    layers = _layers(run, source)
    sampler = without_paths(editor.sampler.model_dump(mode="json"))
    metadata = source.metadata.model_copy(update={"base": base, "sampler": sampler})
    lines = [usage(family, editor, base.name, name), *_differences(editor.sampler, metadata)]
    advice = "\n".join(lines)
    with outputs.replacing() as folder:
        write_lora(folder / name, family, layers, metadata, advice)
    if _is_local(source.foundation):
        warn(f"The file belongs on the weights in {source.foundation.name}, and on no others.")
    return advice


def _base_without_paths(run: Path, source: ModelSource) -> Base:
    """Returns the model under the stack, as the file names it."""
    foundation, base = source.foundation, source.adapters[0].metadata.base
    assert base is not None
    if not _is_local(foundation):
        return base
    if foundation.digest != base.digest:
        raise UserError(
            f"{run} was trained on other weights than {foundation.name} now holds. Put them back."
        )
    return Base(name=without_paths(foundation.name), digest=base.digest)


def _differences(sampler: Any, metadata: ModelMetadata) -> list[str]:
    """Returns what whoever loads the file must know, so it goes into the file too."""
    lines = []
    if metadata.quantize:
        lines.append(
            f"It was trained on {metadata.quantize} weights. On a base at another precision, its "
            "pictures will differ."
        )
    if not getattr(sampler, "mrope", True):
        lines.append(
            "It was trained with sampler.mrope=false. ComfyUI always uses M-RoPE, so it will "
            "encode the prompts differently."
        )
    return lines


def _layers(run: Path, source: ModelSource) -> dict[str, LowRank]:
    try:
        layers = source.summed_adapters()
    except (OSError, SafetensorError) as error:
        raise UserError(f"Cannot read the adapters of {run}: {error}") from error
    for name, factors in layers.items():
        if not all(factor.isfinite().all() for factor in factors):
            raise UserError(f"{run} has weights that are not finite, for {name}.")
    return layers
