"""The Hugging Face Hub: telling its ids from mistyped paths, downloading and uploading."""

import glob
import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal

from visplan.common.console import warn
from visplan.common.errors import UserError, full_disk_reason
from visplan.common.files import json_text, read_json
from visplan.common.yaml_text import card_header

RepoType = Literal["model", "dataset"]
Include = list[str] | Callable[[list[str]], list[str]] | None
Configs = dict[str, list[tuple[str, str]]]  # by name: pairs of a split and a pattern of files

UPLOADED = ".visplan-uploaded"  # in a repository, it lists the files of the last export

_ID = r"\w[\w.-]*/[\w.-]+"
_MADE_BY_THE_HUB = {".gitattributes"}
_CARD = "README.md"
_NEVER_NEEDED = (".*", "*.md", "LICENSE*", "NOTICE*")  # other libraries do not download these
_SHARD = re.compile(r"(.*-)(\d{5})(-of-(\d{5})\.(?:parquet|arrow|safetensors|bin))")


def is_hub_id(name: str) -> bool:
    return bool(re.fullmatch(_ID, name))


def could_be_hub_id(name: str) -> bool:
    """It is false for a mistyped path, so that a typo sends nothing over the network."""
    return is_hub_id(name) and not Path(name).parent.is_dir()


def split_revision(name: str) -> tuple[str, str | None]:
    """`owner/name@revision` names a branch, a tag or a commit."""
    repository, _, revision = name.partition("@")
    return (repository, revision) if revision and is_hub_id(repository) else (name, None)


def commit_of(downloaded: Path) -> str:
    """Returns the commit of a folder that `download` returned, or of one inside it."""
    return next(
        path.name for path in (downloaded, *downloaded.parents) if path.parent.name == "snapshots"
    )


def download(
    name: str,
    kind: RepoType,
    include: Include = None,
    exclude: Sequence[str] = (),
    revision: str | None = None,
) -> Path:
    """Returns the repository's folder in the Hub cache, which serves alone without a network.

    `include` is glob patterns, or a function that chooses among the repository's file names.
    """
    from huggingface_hub import HfApi, constants, snapshot_download

    api = HfApi()
    options: dict[str, Any] = {"repo_type": kind, "revision": revision}
    try:
        try:
            # With a timeout, because a compute node's firewall may drop the request in silence.
            api.repo_info(name, timeout=constants.HF_HUB_ETAG_TIMEOUT, **options)
        except Exception as error:
            folder = _snapshot(name, kind, revision)
            problem = folder and _cache_problem(folder, name, kind, include, exclude)
            if folder and not problem:
                return folder
            is_only_slow = type(error).__name__ == "ReadTimeout"
            if problem and not is_only_slow:
                raise UserError(
                    f"{name} cannot be fetched, and {problem}. "
                    f"Run `{_command(name, kind, revision)}` on a node that can reach the Hub."
                ) from error
            if not is_only_slow:
                raise
        if callable(include):
            include = include(api.list_repo_files(name, **options))
        options |= {"allow_patterns": include, "ignore_patterns": list(exclude)}
        return Path(snapshot_download(name, **options))
    except UserError:
        raise
    except Exception as error:
        raise UserError(_why_not_fetched(error, name, kind, revision)) from error


def _why_not_fetched(error: Exception, name: str, kind: RepoType, revision: str | None) -> str:
    from huggingface_hub.errors import GatedRepoError, RevisionNotFoundError

    if isinstance(error, GatedRepoError) or isinstance(error.__cause__, GatedRepoError):
        return (
            f"{name} is gated. Accept its licence on its Hub page, then set HF_TOKEN to a "
            "token of that account, or run `hf auth login`."
        )
    if isinstance(error, RevisionNotFoundError):
        return (
            f"{name} has no revision '{revision}' on the Hub. If an adapter asks for it, "
            "remove `base.revision` from its visplan.json: the weights are still compared."
        )
    if full_disk_reason(error):
        return f"The disk is too full for {name}. Set HF_HOME to a larger one."
    return (
        f"'{name}' is not a folder here, and no Hub {kind} of that name could be fetched. "
        f"Check the path or the id; for a private or gated {kind}, set HF_TOKEN. On a "
        f"node without a network, first run `{_command(name, kind, revision)}` on one that has it."
    )


def _command(name: str, kind: RepoType, revision: str | None) -> str:
    command = f"hf download {name}"
    if kind == "dataset":
        command += " --repo-type dataset"
    if revision:
        command += f" --revision {revision}"
    return command


def _snapshot(name: str, kind: RepoType, revision: str | None) -> Path | None:
    """Returns the cached folder of exactly this revision, whichever library put it there."""
    from huggingface_hub import constants
    from huggingface_hub.file_download import repo_folder_name

    root = Path(constants.HF_HUB_CACHE).expanduser().resolve()
    stored = root / repo_folder_name(repo_id=name, repo_type=kind)
    ref = stored / "refs" / (revision or "main")
    commit = ref.read_text().strip() if ref.is_file() else revision
    return next((path for path in stored.glob("snapshots/*") if path.name == commit), None)


def _cache_problem(
    folder: Path, name: str, kind: RepoType, include: Include, exclude: Sequence[str]
) -> str | None:
    """Returns why a cached snapshot cannot serve, or None if it has every wanted file."""
    from huggingface_hub import get_cached_repo_tree
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    present = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
    try:
        tree = get_cached_repo_tree(name, repo_type=kind, revision=folder.name)
        listed = {file.path for file in tree}
    except CachedRepoTreeNotFoundError:  # `load_dataset` and `from_pretrained` keep no list
        listed = present.union(*map(_all_shards, present))
        if kind == "dataset":
            # A model that lacks weights does not load, but data would only be fewer rows.
            in_card = _files_in_card(folder / _CARD, present)
            if not in_card:
                return "nothing shows that its cache is whole"
            listed |= in_card
        else:
            _warn_once(
                f"Another library cached {name}, and may have left out its card or visplan.json. "
                f"To be sure, run `{_command(name, kind, folder.name)}` where the Hub is reachable."
            )
    patterns = include(sorted(listed)) if callable(include) else include
    wanted = {file for file in listed if _matches(file, patterns or ["*"])}
    ignored = [*exclude, *_NEVER_NEEDED]
    missing = sorted(file for file in wanted - present if not _matches(file, ignored))
    if len(missing) > 1:
        return f"its cache lacks {missing[0]} and {len(missing) - 1} more"
    return f"its cache lacks {missing[0]}" if missing else None


def _files_in_card(card: Path, present: Collection[str]) -> set[str]:
    """Returns all the data files of a dataset, or none if its card leaves open how many it has."""
    files = set()
    for entries in card_configs(card).values():
        for _, pattern in entries:
            matches = files_matching(pattern, present)
            is_counted = matches and all(map(_SHARD.fullmatch, matches))
            if glob.has_magic(pattern) and not is_counted:
                return set()
            files.update(matches)
    return files


def card_configs(card: Path) -> Configs:
    """Returns each config in a dataset's card, as its splits' names with patterns of files."""

    def as_list(value: Any) -> list[Any]:
        return value if isinstance(value, list) else [value]

    configs = defaultdict(list)
    try:
        for config in card_header(card).get("configs", ()):
            for entry in as_list(config.get("data_files", "*")):
                if isinstance(entry, str):
                    entry = {"split": "", "path": entry}
                for path in as_list(entry["path"]):
                    pattern = Path(config.get("data_dir", ""), path).as_posix()
                    configs[str(config["config_name"])].append((str(entry["split"]), pattern))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"The `configs` in the header of {card} are damaged: {error}.") from error
    return dict(configs)


def files_matching(pattern: str, present: Collection[str]) -> list[str]:
    """Returns the files that a card's pattern stands for. A plain name does so even if missing."""
    if not glob.has_magic(pattern):
        return [pattern]
    return sorted(file for file in present if _matches(file, [pattern, pattern.replace("**/", "")]))


def _matches(file: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(file, pattern) for pattern in patterns)


def _all_shards(file: str) -> list[str]:
    """`test-00001-of-00003.parquet` names its fellows. Datasets count from 0, weights from 1."""
    match = _SHARD.fullmatch(file)
    if match is None:
        return []
    start, number, end, total = match.groups()
    first = 1 if file.endswith((".safetensors", ".bin")) else 0
    return [f"{start}{n:0{len(number)}}{end}" for n in range(first, first + int(total))]


_warn_once = cache(warn)


def publish(
    contents: Mapping[str, Path | bytes],
    name: str,
    kind: RepoType,
    public: bool,
    overwrite: bool,
    unlisted: Sequence[str] = (),
) -> str:
    """Uploads exactly these files, by name, over an earlier export. Returns its address.

    The repository's other files stay. `unlisted` are the patterns of an earlier release's export,
    which has no list of its files. The first of them shows that a repository holds one.
    """
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
    from huggingface_hub.errors import HfHubHTTPError

    # OSError, and the error of its HTTP client, which is httpx or httpx2 by the library's version.
    failures: tuple[Any, ...] = (*HfHubHTTPError.__bases__, ValueError)
    card = _sha256(contents[_CARD]) if _CARD in contents else None
    uploads = {**contents, UPLOADED: json_text({"files": list(contents), "card": card}).encode()}
    api = HfApi()
    try:
        address = api.create_repo(name, repo_type=kind, private=not public, exist_ok=True)
        found = api.repo_info(name, repo_type=kind)
        if not (found.private or public):
            raise UserError(f"{name} exists and is public. Add --public, or choose another name.")
        present = set(api.list_repo_files(name, repo_type=kind)) - _MADE_BY_THE_HUB
        if present and not overwrite:
            raise UserError(f"{name} already holds files. Replace an export with --overwrite.")
        fetch = partial(api.hf_hub_download, name, repo_type=kind, revision=found.sha)
        ours = _exported(present, unlisted, lambda file: Path(str(fetch(file))), card)
        theirs = sorted(present.intersection(contents) - ours)
        if theirs:
            raise UserError(
                f"{name} holds {theirs[0]}, which visplan did not write, or which has been edited "
                "since. Rename or delete it there, or choose another name."
            )
        api.create_commit(
            name,
            [
                *map(CommitOperationDelete, sorted(ours.difference(contents))),
                *(CommitOperationAdd(file, content) for file, content in uploads.items()),
            ],
            repo_type=kind,
            commit_message="Export from visplan",
        )
        if public and found.private:
            api.update_repo_settings(name, repo_type=kind, private=False)
    except failures as error:
        raise UserError(
            f"Cannot publish {name} ({str(error).strip().splitlines()[0]}). It takes a network, "
            "and a token that may write there: set HF_TOKEN, or run `hf auth login`."
        ) from error
    return str(address)


def _exported(
    present: set[str], unlisted: Sequence[str], fetch: Callable[[str], Path], new_card: object
) -> set[str]:
    """Returns the repository's files that visplan wrote. Only the card is checked for edits."""
    if UPLOADED in present:
        record = read_json(fetch(UPLOADED))
        ours = present.intersection(record.get("files", ()))
        is_edited = _CARD in ours and _sha256(fetch(_CARD)) not in (record.get("card"), new_card)
        return ours - {_CARD} if is_edited else ours
    if not (unlisted and any(fnmatchcase(file, unlisted[0]) for file in present)):
        return set()
    return {file for file in present if any(fnmatchcase(file, p) for p in (_CARD, *unlisted))}


def _sha256(content: Path | bytes) -> str:
    data = content if isinstance(content, bytes) else content.read_bytes()
    return hashlib.sha256(data).hexdigest()
