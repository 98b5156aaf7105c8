"""A finished run or a checkpoint as a folder that stands alone, with a model card."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from safetensors import safe_open

from visplan.common import files, hub
from visplan.common.console import notice
from visplan.common.errors import UserError
from visplan.common.outputs import OutputFolder, export_folder
from visplan.common.publishing import file_inside
from visplan.common.yaml_text import card_header
from visplan.evaluation.run_files import find_checkpoint
from visplan.models import lora_files
from visplan.models.loading import BUNDLED_BASE, ModelSource, component_folders, save_model
from visplan.models.metadata import FILE as METADATA_FILE
from visplan.models.metadata import Base, ModelMetadata
from visplan.models.model import Model
from visplan.training import export_files
from visplan.training.card import model_card
from visplan.training.checkpoint_model import CheckpointSource
from visplan.training.run_folder import RunFolder, exported_files, model_files

CARD = "README.md"

Source = ModelSource | CheckpointSource


def export_model(run: Path, out: Path, name: str, merge: bool, overwrite: bool) -> None:
    """Writes the model, or one adapter that equals all of its own. The card loads it as `name`."""
    with _exported(run, out, name, merge, overwrite):
        pass


def publish_model(
    run: Path, name: str, out: Path | None, merge: bool, public: bool, overwrite: bool
) -> str:
    """Uploads the files of an export, which stay in `out` if it is given. Returns the address."""
    if out is None:
        # Beside the model, because a node's /tmp is often too small for a model.
        home = _open(run).folder.parent
        parent = home if os.access(home, os.W_OK) else None
        with TemporaryDirectory(prefix=".export.visplan-", dir=parent) as spare:
            return publish_model(run, name, Path(spare), merge, public, overwrite)
    with _exported(run, out, name, merge, overwrite) as names:
        contents = {file: out / file for file in names}
        return hub.publish(contents, name, "model", public, overwrite, exported_files())


def refuse_merged_base(run: Path, base: ModelSource, is_merged: bool) -> None:
    """Refuses an adapter on `base` if any adapter below it was merged into 4-bit weights."""
    if base.foundation.base or (is_merged and base.base):
        raise UserError(
            f"{run} was trained after an earlier adapter had been merged into 4-bit weights, which "
            "rounded most of that away. Neither a LoRA nor a merged model would equal it. Give "
            "visplan the run's own folder, or train it again on the same base to export it."
        )


@contextmanager
def _exported(run: Path, out: Path, name: str, merge: bool, overwrite: bool) -> Iterator[list[str]]:
    """Writes the export and yields the names of its files, while its folder is still locked."""
    source = _open(run)
    out = out.expanduser().resolve()
    if source.folder.is_relative_to(out) or out.is_relative_to(source.folder):
        raise UserError(f"{out} overlaps the model itself. Choose another --out.")
    with export_folder(out) as outputs:
        _take_folder(outputs, source.base, overwrite)
        with outputs.replacing(last=METADATA_FILE) as folder:
            if isinstance(source, CheckpointSource):
                _write_checkpoint(source, folder, name, merge)
            else:
                _write_model(source, folder, name, merge)
            export_files.remove_paths(folder)
            paths = (path for path in sorted(folder.rglob("*")) if path.is_file())
            names = [path.relative_to(folder).as_posix() for path in paths]
        yield names


def _open(run: Path) -> Source:
    checkpoint = find_checkpoint(run)
    if checkpoint:
        return CheckpointSource(checkpoint)
    if not run.is_dir():
        raise UserError(f"There is no run folder {run}.")
    source = ModelSource(run)
    if not (source.folder / METADATA_FILE).is_file():
        raise UserError(f"{run} holds no model that visplan trained, and no generated dataset.")
    return source


def _take_folder(outputs: OutputFolder, base: ModelSource | None, overwrite: bool) -> None:
    if outputs.is_empty():
        return
    out = outputs.path
    card = out / CARD
    is_whole = (out / METADATA_FILE).is_file()
    is_listed = outputs.has_written(METADATA_FILE)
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
        numbered = (out / f"README.{number}.md" for number in count(1))
        copy = next(path for path in numbered if not os.path.lexists(path))
        files.write_bytes(copy, card.read_bytes())
        notice(f"The earlier card is kept as {copy}.")
        outputs.adopt(CARD, *model_files(out, ""))
    outputs.check_free(CARD, METADATA_FILE)


def _write_model(source: ModelSource, folder: Path, name: str, merge: bool) -> None:
    family = source.family if merge else _family_if_reachable(source)
    if source.base and source.metadata.base:
        refuse_merged_base(source.folder, source.base, source.metadata.base.merged)
    if not source.base:
        _copy_whole(source, folder)
    elif merge:
        _write_whole(source, source.foundation, folder)
    else:
        _write_adapter(source, family, folder)
    run = RunFolder(source.folder.parent)
    _write_card(source, family, folder, name, run if source.folder == run.final else None)


def _write_checkpoint(checkpoint: CheckpointSource, folder: Path, name: str, merge: bool) -> None:
    run, family = checkpoint.run, checkpoint.family
    if checkpoint.config.lora:
        refuse_merged_base(checkpoint.folder, checkpoint.base, run.has_merged_base())
    if merge or not checkpoint.config.lora:
        _write_whole(checkpoint, checkpoint.base.foundation, folder)
        _write_card(ModelSource(folder), family, folder, name, run)
        return
    with TemporaryDirectory(prefix="visplan-") as saved:
        source = checkpoint.save_adapter(Path(saved))
        names = [path.relative_to(saved).as_posix() for path in Path(saved).rglob("*.*")]
        export_files.copy_files(Path(saved), names, folder)  # a plugin's own among them
        _write_adapter(source, family, folder)
        _write_card(source, family, folder, name, run)


def _family_if_reachable(source: ModelSource) -> type[Model] | None:
    """Returns None for an editor's adapter whose base is on a Hub that cannot be reached.

    The export then names that base as it is, and its card lacks only the lines for diffusers.
    """
    lowest = source
    while lowest.base and Path(lowest.base.name).is_absolute():
        lowest = lowest.base
    try:
        return source.family
    except UserError:
        base = lowest.metadata.base
        if not (lowest.base and base and hub.is_hub_id(base.name) and _is_editor(source)):
            raise
        origin = lowest.metadata.origin
        if base.merged and not (origin and origin.name == base.name):
            raise  # it could be an adapter that was merged into 4-bit weights
    notice(f"{base.name} cannot be fetched, so the card has no lines for other libraries.")
    lowest.base.metadata = ModelMetadata()
    return None


def _is_editor(adapter: ModelSource) -> bool:
    """A VLM's sampler limits its replies. Its export needs the processor, which the base has."""
    return "max_tokens" not in adapter.metadata.sampler


def _write_whole(source: Source, foundation: ModelSource, folder: Path) -> None:
    """The model is loaded in fp32, because bf16 would round most of a merged adapter away."""
    if component_folders(foundation.weights_folder):  # saving copies their files
        for file in export_files.known_files(foundation.weights_folder):
            file_inside(foundation.weights_folder, file)
    loaded = source.load()
    loaded.model.merge_adapter()
    save_model(loaded.model, folder)
    export_files.remove_unknown_components(folder)
    loaded.metadata.model_copy(update={"base": None, "quantize": None}).write(folder)
    if loaded.training_keys:
        loaded.training_keys.write(folder)


def _copy_whole(source: ModelSource, folder: Path) -> None:
    names = export_files.known_files(source.weights_folder)
    if source.family.registered_name:
        saved = export_files.saved_files(source.weights_folder)
        if not saved:  # only the plugin knows which files are its own
            _write_whole(source, source, folder)
            return
        names += saved
    export_files.copy_files(source.weights_folder, names, folder)
    export_files.remove_unknown_components(folder)


def _write_adapter(source: ModelSource, family: type[Model] | None, folder: Path) -> None:
    """Writes one adapter that takes in those below it, and brings a local base along."""
    names = export_files.known_files(source.weights_folder)
    if family and family.registered_name:
        names += export_files.saved_files(source.weights_folder)
    export_files.copy_files(source.weights_folder, names, folder)
    if len(source.adapters) > 1:
        _write_stack(source, folder)

    base = source.adapters[0].metadata.base
    assert base is not None
    if base.relative or Path(base.name).is_absolute():
        base = _bundle(source, base, folder / BUNDLED_BASE)
    source.metadata.model_copy(update={"base": base}).write(folder)
    # peft notes the folder that it loaded the base from, which means nothing elsewhere.
    config = folder / lora_files.PEFT_CONFIG
    if config.exists():
        named = {"base_model_name_or_path": base.name, "revision": base.revision}
        files.write_json(config, files.read_json(config) | named)


def _bundle(source: ModelSource, base: Base, folder: Path) -> Base:
    """Copies the local base of an adapter, and returns how the export names that copy."""
    folder.mkdir()
    _copy_whole(source.foundation, folder)
    if base.digest not in (source.foundation.digest, ModelSource(folder).digest):
        raise UserError(
            f"{source.folder} was trained on other weights than {source.foundation.name} now "
            "holds. Put them back."
        )
    export_files.remove_paths(folder)  # before the digest, which covers the configs
    return Base(name=BUNDLED_BASE, relative=BUNDLED_BASE, digest=ModelSource(folder).digest)


def _write_stack(source: ModelSource, folder: Path) -> None:
    """Replaces the top adapter's weights by the sum of all, in the same layout."""
    layers = source.summed_adapters()
    top = folder / lora_files.DIFFUSERS_WEIGHTS
    if not top.exists():
        lora_files.write_peft_adapter(layers, folder)
        return
    with safe_open(top, "pt") as file:
        is_prefixed = all(key.startswith("transformer.") for key in list(file.keys()))
    lora_files.write_adapter(layers, folder, "transformer" if is_prefixed else None)


def _write_card(
    source: ModelSource, family: type[Model] | None, folder: Path, name: str, run: RunFolder | None
) -> None:
    """Also saves the processor that a VLM's snippet loads, which older runs did not keep."""
    model = None
    if family and family.save_processor is not Model.save_processor:
        model = source.outline()
        model.save_processor(folder)
    card = model_card(source, family, model, ModelMetadata.read(folder), name, run)
    files.write_text(folder / CARD, card)
