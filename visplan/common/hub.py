"""The Hugging Face Hub: telling its ids from mistyped paths, downloading and uploading."""

import hashlib
import re
from collections.abc import Callable, Collection, Sequence
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal

from visplan.common.console import warn
from visplan.common.errors import NO_ROOM, UserError
from visplan.common.files import json_text, read_json

RepoType = Literal["model", "dataset"]
Include = list[str] | Callable[[list[str]], list[str]] | None

UPLOADED = ".visplan-uploaded"  # in a repository, it lists the files of the last export

_ID = r"\w[\w.-]*/[\w.-]+"
_MADE_BY_THE_HUB = {".gitattributes"}
_CARD = "README.md"
_NEVER_NEEDED = (".*", "*.md", "LICENSE*", "NOTICE*")  # other libraries do not download these
_SHARD = re.compile(r"(.*-)(\d{5})(-of-(\d{5})\.(?:parquet|arrow|safetensors|bin))")


def is_hub_id(name: str) -> bool:
    return bool(re.fullmatch(_ID, name))


def could_be_hub_id(name: str) -> bool:
    """So that a typo in a path sends nothing over the network."""
    return is_hub_id(name) and not Path(name).parent.is_dir()


def split_revision(name: str) -> tuple[str, str | None]:
    """`owner/name@revision` names a branch, a tag or a commit."""
    repository, _, revision = name.partition("@")
    return (repository, revision) if revision and is_hub_id(repository) else (name, None)


def commit_of(downloaded: Path) -> str:
    """For a folder that `download` returned, or one inside it."""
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
    """The repository's folder in the Hub cache. Without a network, what is already cached.

    `include` is glob patterns, or a function that chooses among the repository's file names.
    """
    from huggingface_hub import HfApi, constants, snapshot_download
    from huggingface_hub.errors import GatedRepoError, RevisionNotFoundError

    api, options = HfApi(), dict[str, Any](repo_type=kind, revision=revision)
    try:
        try:
            # With a timeout, because a compute node's firewall may drop the request in silence.
            api.repo_info(name, timeout=constants.HF_HUB_ETAG_TIMEOUT, **options)
        except Exception as error:
            if folder := _cached(name, kind, include, exclude, revision):
                return folder
            if type(error).__name__ != "ReadTimeout":  # the Hub is there, and only slow
                raise
        if callable(include):
            include = include(api.list_repo_files(name, **options))
        options |= {"allow_patterns": include, "ignore_patterns": list(exclude)}
        return Path(snapshot_download(name, **options))
    except UserError:
        raise
    except Exception as error:
        if isinstance(error, GatedRepoError) or isinstance(error.__cause__, GatedRepoError):
            message = (
                f"{name} is gated. Accept its licence on its Hub page, then set HF_TOKEN to a "
                "token of that account, or run `hf auth login`."
            )
        elif isinstance(error, RevisionNotFoundError):
            message = (
                f"{name} has no revision '{revision}' on the Hub. If an adapter asks for it, "
                "remove `base.revision` from its visplan.json: the weights are still compared."
            )
        # Xet's downloader reports a full disk in words alone.
        elif getattr(error, "errno", None) in NO_ROOM or "No space left" in str(error):
            message = f"The disk is too full for {name}. Set HF_HOME to a larger one."
        else:
            message = (
                f"'{name}' is not a folder here, and no Hub {kind} of that name could be fetched. "
                f"Check the path or the id; for a private or gated {kind}, set HF_TOKEN. On a "
                f"node without a network, first run `{_command(name, kind, revision)}` on one that "
                "has it."
            )
        raise UserError(message) from error


def _command(name: str, kind: RepoType, revision: str | None) -> str:
    command = f"hf download {name}" + " --repo-type dataset" * (kind == "dataset")
    return command + (f" --revision {revision}" if revision else "")


def _cached(
    name: str, kind: RepoType, include: Include, exclude: Sequence[str], revision: str | None
) -> Path | None:
    """The snapshot in the cache, whichever library put it there. It must lack no file."""
    from huggingface_hub import get_cached_repo_tree
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    if not (folder := _snapshot(name, kind, revision)):
        return None
    present = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
    fetch = f"Run `{_command(name, kind, revision)}` on a node that can reach the Hub."
    try:
        tree = get_cached_repo_tree(name, repo_type=kind, revision=folder.name)
        listed = [file.path for file in tree]
    except CachedRepoTreeNotFoundError:  # `load_dataset` and `from_pretrained` keep no list
        listed = sorted(present.union(*map(_all_shards, present)))
        _warn_once(
            f"Using the cached files of {name} (commit {folder.name[:7]}), which may not be all "
            f"that it has. {fetch}"
        )
    patterns = include(listed) if callable(include) else include
    ignored = [*exclude, *_NEVER_NEEDED]
    wanted = [f for f in listed if _matches(f, patterns or ["*"]) and not _matches(f, ignored)]
    if missing := sorted(set(wanted) - present):
        more = f" and {len(missing) - 1} more" * (len(missing) > 1)
        raise UserError(
            f"{name} cannot be fetched, and its cache lacks {missing[0]}{more}. {fetch}"
        )
    return folder


def _matches(file: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(file, pattern) for pattern in patterns)


def _snapshot(name: str, kind: RepoType, revision: str | None) -> Path | None:
    from huggingface_hub import constants
    from huggingface_hub.file_download import repo_folder_name

    root = Path(constants.HF_HUB_CACHE).expanduser().resolve()
    stored = root / repo_folder_name(repo_id=name, repo_type=kind)
    snapshots = {path.name: path for path in stored.glob("snapshots/*")}
    if (ref := stored / "refs" / (revision or "main")).is_file():
        revision = ref.read_text().strip()
    if revision or not snapshots:
        return snapshots.get(revision or "")
    # A download by commit leaves no note of which commit is the main branch.
    newest = max(snapshots.values(), key=lambda path: path.stat().st_mtime)
    _warn_once(f"{name} cannot be fetched, so its last cached commit is used: {newest.name[:7]}.")
    return newest


def _all_shards(file: str) -> list[str]:
    """`test-00001-of-00003.parquet` names its fellows. Datasets count from 0, weights from 1."""
    if not (match := _SHARD.fullmatch(file)):
        return []
    start, number, end, total = match.groups()
    first = int(file.endswith((".safetensors", ".bin")))
    return [f"{start}{n:0{len(number)}}{end}" for n in range(first, first + int(total))]


_warn_once = cache(warn)


def publish(
    folder: Path,
    name: str,
    kind: RepoType,
    public: bool,
    overwrite: bool,
    only: Collection[str] | None = None,
    unlisted: Sequence[str] = (),
) -> str:
    """Uploads the folder, or `only` these files, over an earlier export. Returns its address.

    The repository's other files stay. `unlisted` are the patterns of an earlier release's export,
    which has no list of its files. The first of them shows that a repository holds one.
    """
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
    from huggingface_hub.errors import HfHubHTTPError

    # OSError, and the error of its HTTP client, which is httpx or httpx2 by the library's version.
    failures: tuple[Any, ...] = (*HfHubHTTPError.__bases__, ValueError)
    paths = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*"))}
    new = {
        file: path
        for file, path in paths.items()
        if path.is_file() and "/." not in f"/{file}" and (only is None or file in only)
    }
    record = {"files": list(new), "card": _CARD in new and _sha256(new[_CARD])}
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
        ours = _exported(present, unlisted, lambda file: Path(str(fetch(file))), record["card"])
        if theirs := sorted(present.intersection(new) - ours):
            raise UserError(
                f"{name} holds {theirs[0]}, which visplan did not write, or which has been edited "
                "since. Rename or delete it there, or choose another name."
            )
        contents: dict[str, Path | bytes] = {**new, UPLOADED: json_text(record).encode()}
        api.create_commit(
            name,
            [
                *map(CommitOperationDelete, sorted(ours.difference(new))),
                *(CommitOperationAdd(file, content) for file, content in contents.items()),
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
    """The repository's files that visplan wrote. Only the card is checked for edits."""
    if UPLOADED in present:
        record = read_json(fetch(UPLOADED))
        ours = present.intersection(record.get("files", ()))
        is_edited = _CARD in ours and _sha256(fetch(_CARD)) not in (record.get("card"), new_card)
        return ours - {_CARD} if is_edited else ours
    if not (unlisted and any(fnmatchcase(file, unlisted[0]) for file in present)):
        return set()
    return {file for file in present if any(fnmatchcase(file, p) for p in (_CARD, *unlisted))}


def _sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
