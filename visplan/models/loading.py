"""From what a user calls their model to the model, with any adapter on it, and back to a folder."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from typing import Any

from accelerate import init_empty_weights
from safetensors import SafetensorError

from visplan.common import hub
from visplan.common.content import file_digest
from visplan.common.errors import UserError, explaining_memory, is_out_of_memory
from visplan.common.files import read_json, write_json
from visplan.common.seeds import digest
from visplan.common.yaml_text import card_header
from visplan.models.devices import DevicePlacement
from visplan.models.families import PUBLISHED, family_named, family_of
from visplan.models.interface import Solver
from visplan.models.lora_files import LowRank, concatenated, read_adapter
from visplan.models.metadata import FILE as METADATA_FILE
from visplan.models.metadata import Base, ModelMetadata, Origin, TrainingKeys, as_trained
from visplan.models.model import Model
from visplan.models.model_files import CONFIG_FILES, PIPELINE_INDEX
from visplan.models.pretrained import refuse_code
from visplan.models.settings import FAMILY_FILE, Runtime

# Adapters name these models as their base, so replaced weights stay, as NAME-v1, NAME-v2 and so on.
SHIPPED_FOLDER = Path(__file__).with_name("shipped")
SHIPPED = tuple(sorted(path.parent.name for path in SHIPPED_FOLDER.glob(f"*/{METADATA_FILE}")))
BUNDLED_BASE = "base"  # the folder in which an exported adapter brings a base of its own

_SMALL_FILES = ("*.json", "*.txt", "*.model", "*.jinja", "*.u64", "README.md")
# A plugin's family or a newer library may read further files of these kinds.
_CONFIG_PATTERNS = [*CONFIG_FILES, "[!.]*_config.json", "[!.]*.model", "chat_template.*"]
_OTHER_FORMATS = ("onnx/*", "original/*", "*.fp16.*")
_NEEDS_CODE = "it needs code of its own, which visplan never runs. Add its family as a plugin."
_WHOLLY_HASHED_BYTES, _HASHED_PIECES, _PIECE_BYTES = 2**28, 2048, 2**13


@dataclass(frozen=True)
class LoadedModel:
    model: Model
    metadata: ModelMetadata
    name: str  # a Hub id, a shipped model's name or an absolute path
    digest: str  # of the weights, a base's included
    content: str  # as `ModelSource.content`
    training_keys: TrainingKeys | None
    revision: str | None = None  # the commit, of a model on the Hub

    def as_base_of(self, adapter_folder: Path, merged: bool = False) -> Base:
        is_local = Path(self.name).is_absolute()
        relative = os.path.relpath(self.name, adapter_folder.resolve()) if is_local else None
        return Base(
            name=self.name,
            relative=relative,
            digest=self.digest,
            revision=self.revision,
            merged=merged,
        )


class ModelSource:
    """A run folder, a model folder, a Hub id, perhaps with `@revision`, or a shipped model's name.

    Each property is worked out once, when it is first needed. Only `load` fetches weights, and
    the family and the outline of a model in `PUBLISHED` need no network.
    """

    def __init__(self, source: str | Path) -> None:
        self._source, self._is_local = source, Path(source).expanduser().exists()
        self._without_revision = hub.split_revision(str(source))[0]
        self._published = None if self._is_local else PUBLISHED.get(self._without_revision)

    @cached_property
    def folder(self) -> Path:
        return model_folder(self._source)

    @cached_property
    def name(self) -> str:
        return str(self.folder if self._is_local else self._without_revision)

    @cached_property
    def revision(self) -> str | None:
        """The commit, of a model on the Hub."""
        return None if self._is_local or self.name in SHIPPED else hub.commit_of(self.folder)

    @property
    def pinned(self) -> str:
        """A name that gives these same files after the Hub repository has changed."""
        return f"{self.name}@{self.revision}" if self.revision else self.name

    def pinned_as(self, earlier: str | None) -> "ModelSource":
        """At the revision that a run began with, unless another model or revision is asked for."""
        name, revision = hub.split_revision(earlier or "")
        is_same = revision and not self._is_local and name == str(self._source)
        return ModelSource(str(earlier)) if is_same else self

    def with_weights(self, wanted: str | None) -> "ModelSource":
        """The earlier version of a shipped model that has this digest, or else this model."""
        names = () if self._is_local else (n for n in SHIPPED if n.startswith(f"{self._source}-v"))
        return next((each for each in map(ModelSource, names) if each.digest == wanted), self)

    @cached_property
    def metadata(self) -> ModelMetadata:
        return ModelMetadata() if self._published else ModelMetadata.read(self.folder)

    @cached_property
    def base(self) -> "ModelSource | None":
        """The model under this one, if this is an adapter."""
        base = self.metadata.base
        if not base:
            return None
        return ModelSource(base_source(base, self.folder)).with_weights(base.digest)

    @cached_property
    def adapters(self) -> "list[ModelSource]":
        """The adapters that add up to this model, lowest first. Empty for a whole model."""
        if not (self.base and self.metadata.base):
            return []
        return [self] if self.metadata.base.merged else [*self.base.adapters, self]

    @property
    def foundation(self) -> "ModelSource":
        """The model that `adapters` go on. It is an adapter itself only if `Base.merged` is set."""
        lowest = self.adapters[0] if self.adapters else self
        return lowest.base or self

    def summed_adapters(self) -> dict[str, LowRank]:
        """Returns the factors of one adapter on `foundation` that equals all of `adapters`."""
        for adapter in self.adapters[1:]:  # the lowest one's base may be a large download
            adapter._check_base()
        return concatenated([read_adapter(adapter.weights_folder) for adapter in self.adapters])

    def _check_base(self) -> None:
        assert self.base is not None
        assert self.metadata.base is not None
        if self.base.digest != self.metadata.base.digest:
            raise UserError(
                f"{self.folder} was trained on other weights than {self.base.name} now holds. "
                "Point `base` in its visplan.json to the original base (on the Hub, give its "
                "commit as `base.revision`), or train the adapter again."
            )

    @cached_property
    def family(self) -> type[Model]:
        if self._published:
            return family_named(self._published[0])
        return self.base.family if self.base else family_of(self.folder, self.name)

    @property
    def sampler(self) -> dict[str, Any]:
        """The settings that it was trained with. Empty for a model that visplan did not train."""
        stored = self.metadata.sampler
        if not stored:
            return {}
        return stored | as_trained(stored, self.family.sampler_settings.model_fields)

    @cached_property
    def _weight_files(self) -> Sequence[str]:
        return ("*.safetensors",) if self.base else self.family.weight_files

    @cached_property
    def weights_folder(self) -> Path:
        """As `folder`, with the weights fetched."""
        return self.folder if self._is_local else model_folder(self.pinned, self._weight_files)

    @cached_property
    def digest(self) -> str:
        """Of the weights, a base's included. It fetches them."""
        base, own = self.metadata.base, weights_digest(self.weights_folder, self._weight_files)
        return digest(base.digest if base else "", own)

    @cached_property
    def content(self) -> str:
        """A digest of every byte that loading reads, a base's included. It fetches the weights.

        `digest` only says which weights an adapter belongs on. Answers also depend on the
        tokenizer, the chat template, the processor, the scheduler and an adapter's alpha.
        """
        own = self._file_digests(self.weights_folder)
        return digest(self.base.content if self.base else "", *own)

    @property
    def known_content(self) -> str:
        """As `content`, but it fetches no weights: a Hub model's commit stands for its files."""
        own = [self.revision] if self.revision else self._file_digests(self.folder)
        return digest(self.base.known_content if self.base else "", *own)

    def _file_digests(self, folder: Path) -> list[str]:
        names = sorted({*_files_named(folder, self._weight_files), *_config_files(folder)})
        return [f"{name} {file_digest(folder / name)}" for name in names]

    @cached_property
    def origin(self) -> Origin | None:
        is_ours = (self.folder / METADATA_FILE).exists()
        return self.metadata.origin if is_ours else _origin(self.folder, self.name, self.revision)

    def outline(self) -> Model:
        """The model on the meta device, without weights or adapters."""
        with init_empty_weights():
            if self.base:
                model = self.base.outline()
            elif self._published:
                settings = self.family.architecture_settings.parse(self._published[1])
                model = self.family.create(settings)
            else:
                model = self.family.outline(_without_code(self.folder, self.family))
        model.configure_sampler(self.sampler)
        return model

    def load(self, placement: DevicePlacement | None = None) -> LoadedModel:
        """With every weight frozen."""
        placement, folder = placement or DevicePlacement(), self.weights_folder
        try:
            model = self._load_weights(_without_code(folder, self.family), placement)
        except (OSError, ValueError, RuntimeError, SafetensorError) as error:
            if is_out_of_memory(error):
                raise
            cause = _NEEDS_CODE if "trust_remote_code" in str(error) else error
            raise UserError(f"Cannot load the model in {folder}: {cause}") from error
        model.requires_grad_(False).eval().configure_sampler(self.sampler)
        for layer in model.modules():
            # bitsandbytes repacks 4-bit weights for inference on some CPUs. That crashes for many
            # layer sizes, and stops gradients for good once a run has validated.
            if hasattr(layer, "support_avx512bf16_for_cpu"):
                vars(layer)["support_avx512bf16_for_cpu"] = False
        metadata = self.metadata.model_copy(update={"origin": self.origin})
        keys = TrainingKeys.read(folder)
        return LoadedModel(
            model, metadata, self.name, self.digest, self.content, keys, self.revision
        )

    def _load_weights(self, folder: Path, placement: DevicePlacement) -> Model:
        if not (self.base and self.metadata.base):
            model = self.family.load(folder, placement)
            if placement.attention:
                model.use_attention(placement.attention)
            return model
        self._check_base()
        base = self.base.load(placement)
        if self.metadata.base.merged:
            base.model.merge_adapter()
        base.model.load_adapter(folder)
        return base.model

    def load_for_inference(self, sampler: Mapping[str, Any], runtime: Runtime) -> LoadedModel:
        """On the best device, and quantised if it was trained with QLoRA."""
        self.family.sampler_settings.parse(sampler, "sampler")
        quantize = runtime.quantize or self.metadata.quantize
        placement = DevicePlacement.choose(runtime.model_copy(update={"quantize": quantize}))
        with explaining_memory("Load the model with --quantize nf4, or on a larger GPU."):
            loaded = self.load(placement)
            loaded.model.to(placement.device).configure_sampler(sampler)
        return loaded


def load_to_answer(source: str, sampler: Mapping[str, Any], runtime: Runtime) -> LoadedModel:
    return ModelSource(source).load_for_inference(sampler, runtime)


def load_solver(source: str | Path, **sampler: Any) -> Solver:
    """A run, a model folder, a Hub id or a shipped model, ready to `answer`."""
    return load_to_answer(str(source), sampler, Runtime()).model


def save_model(model: Model, folder: Path, adapter: bool = False) -> None:
    """The whole model, or its adapter alone, in a folder that opens on any machine."""
    (model.save_adapter if adapter else model.save)(folder)
    forget_paths(folder)
    # In a library's own files, a plugin's model could pass for one of a built-in family.
    if model.registered_name and not adapter and not (folder / FAMILY_FILE).exists():
        write_json(folder / FAMILY_FILE, {"family": model.registered_name})


def forget_paths(folder: Path) -> None:
    """The libraries note where they loaded a model from, which means nothing on another machine."""
    for path in folder.rglob("*config.json"):
        config = read_json(path)
        if config.pop("_name_or_path", None):
            write_json(path, config)


def model_folder(source: str | Path, weight_files: Sequence[str] = ()) -> Path:
    """A folder of a run or a model, or a Hub model's config files and these weights."""
    name, revision = hub.split_revision(str(source))
    path = Path(source).expanduser()
    if path.exists():
        path = path.resolve()
    elif source in SHIPPED:
        return SHIPPED_FOLDER / source
    elif hub.could_be_hub_id(name):
        path = hub.download(name, "model", [*_SMALL_FILES, *weight_files], _OTHER_FORMATS, revision)
    else:
        raise UserError(
            f"There is no model '{source}'. Give a run or model folder, a Hub id, or one of "
            f"{', '.join(SHIPPED)}."
        )
    if not path.is_dir():
        raise UserError(
            f"{path} is a file. Give the folder of a run or a model. A LoRA file goes in --lora, "
            "or in a config's model.lora."
        )
    if path.parent.name == "checkpoints" and (path.parents[1] / "run.json").is_file():
        raise UserError(
            f"{path} is a checkpoint. Make it a model with `visplan export {path} --out DIR`."
        )
    if (path / "final").is_dir():
        return path / "final"
    if (path / "run.json").is_file() or (path / "checkpoints").is_dir():
        raise UserError(f"The run in {path} has not finished. Resume it with its own command.")
    return path


def base_source(base: Base, adapter_folder: Path) -> str | Path:
    nearby = adapter_folder / base.relative if base.relative else None
    is_elsewhere = Path(base.name).is_absolute() and Path(base.name).is_dir()
    if nearby and not nearby.is_dir() and not is_elsewhere:
        raise UserError(
            f"{adapter_folder} is an adapter for {base.name}, which is not there. Put it back, "
            "or change `base.name` in the adapter's visplan.json."
        )
    if nearby and nearby.is_dir():
        return nearby
    return (
        f"{base.name}@{base.revision}" if base.revision and hub.is_hub_id(base.name) else base.name
    )


def _without_code(folder: Path, family: type[Model]) -> Path:
    unread = getattr(family, "unread_files", ())
    for path in (*folder.glob("[!.]*_config.json"), *folder.rglob("config.json")):
        if path.name not in unread:
            refuse_code(read_json(path), path)
    return folder


def _origin(folder: Path, name: str, revision: str | None) -> Origin | None:
    """From a model card's header. A folder without a card is taken to be the user's own."""
    card = folder / "README.md"
    if Path(name).is_absolute() and not card.is_file():
        return None
    try:
        header = card_header(card)
    except UserError:
        header = {}
    licence, full = (header.get(key) and str(header[key]) for key in ("license", "license_name"))
    shown = Path(name).name if Path(name).is_absolute() else name
    return Origin(name=shown, licence=licence, licence_name=full, revision=revision)


def weights_digest(folder: Path, weight_files: Sequence[str]) -> str:
    names = _files_named(folder, [*weight_files, "config.json", "*/config.json"])
    return digest(*(_sampled_digest(folder / name) for name in names))


def component_folders(folder: Path) -> list[Path]:
    """Returns the subfolders of a diffusers pipeline. Another model has none."""
    index = folder / PIPELINE_INDEX
    names = read_json(index) if index.is_file() else {}
    return [path for path in sorted(folder.iterdir()) if path.name in names and path.is_dir()]


def _config_files(folder: Path) -> list[str]:
    """Returns those of the model and of a pipeline's components, and of no other subfolder."""
    paths: list[Path] = []
    for part in (folder, *component_folders(folder)):
        for pattern in _CONFIG_PATTERNS:
            paths += part.glob(pattern)
    return [path.relative_to(folder).as_posix() for path in paths]


def _files_named(folder: Path, patterns: Sequence[str]) -> list[str]:
    wanted = (*patterns, FAMILY_FILE)
    skipped = (*_OTHER_FORMATS, ".*", f"{BUNDLED_BASE}/*")
    return [
        name
        for name in sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*"))
        if any(fnmatch(name, pattern) for pattern in wanted)
        and not any(fnmatch(name, pattern) for pattern in skipped)
    ]


def _sampled_digest(path: Path) -> str:
    """Covers evenly spread pieces of a large file. Adapters store it, so it must not change."""
    size = path.stat().st_size
    with path.open("rb") as file:
        if size <= _WHOLLY_HASHED_BYTES:
            return hashlib.file_digest(file, "sha256").hexdigest()
        hashed = hashlib.sha256(str(size).encode())
        for piece in range(_HASHED_PIECES):
            file.seek(piece * size // _HASHED_PIECES)
            hashed.update(file.read(_PIECE_BYTES))
    return hashed.hexdigest()
