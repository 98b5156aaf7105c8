"""Finding out whether an OpenAI-compatible endpoint is `vllm serve` or `transformers serve`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tenacity

from visplan.common import hub
from visplan.common.console import notice, warn
from visplan.common.errors import UserError
from visplan.models.hosted.cache import stored_model
from visplan.models.hosted.errors import BACKOFF, FIRST_REQUEST_FAILED, Failure, classify_error
from visplan.models.hosted.providers.openai_chat import OpenAiChat
from visplan.models.hosted.settings import Connection, Sampler, ServerKind
from visplan.models.hosted.transport import TimedCall
from visplan.models.vlm.sampler import Sampler as LocalSampler

if TYPE_CHECKING:
    from visplan.models.hosted.served_files import ServedFiles

_NOT_IMPLEMENTED = 501
_LONGEST_WAIT = 30  # seconds, for a page that takes no work


@dataclass(frozen=True)
class Server:
    """A server that takes all the settings of a model that runs here."""

    kind: ServerKind
    files: "ServedFiles | None" = None


@dataclass(frozen=True)
class _Listing:
    """What a server says of itself and of one model."""

    kind: ServerKind | None = None
    source: str | None = None  # the folder or the Hub id that it loaded the model from
    is_adapter: bool = False


def find_server(
    model: str, sampler: Sampler, connection: Connection, cache_folder: Path
) -> Server | None:
    """Returns None for a provider, and for any other server that chooses its own decoding."""
    prefix, _, name = model.partition(":")
    provider = None
    if prefix == "openai" and name and connection.server != "other":
        provider = OpenAiChat(name, Sampler(), connection)
    if provider is None or provider.is_own_server:
        _refuse_idle_flags(connection)
        return None

    stored = stored_model(cache_folder, model, provider.endpoint)
    # Stored replies can be read again without their server, so there is no point in waiting for it.
    listing = _listing(provider, retries=connection.retries if stored is None else 0)
    if isinstance(listing, Failure):
        if stored is None and listing.reason == "unreachable":
            raise UserError(f"{FIRST_REQUEST_FAILED} {provider.redactor.error(listing.detail)}")
        listing = _Listing(stored.get("server"), stored.get("files")) if stored else _Listing()

    kind = connection.server or listing.kind
    if kind is None or kind == "other":
        _refuse_idle_flags(connection)
        notice(
            "This server chooses all that --sampler leaves out. If it is `vllm serve` or "
            "`transformers serve`, add --server vllm or --server transformers."
        )
        return None
    if stored is not None and "server" not in stored and not connection.server:
        warn(
            f"The results in {cache_folder.parent} began with the server's own decoding and "
            "picture size, and go on so. They are not comparable with a model that runs here. For "
            "results that are, add --overwrite or choose another --out."
        )
        return None
    return Server(kind, _files(name, listing, sampler, connection))


def _refuse_idle_flags(connection: Connection) -> None:
    if connection.model_files or connection.server not in (None, "other"):
        raise UserError(
            "--server and --model-files are for openai:NAME with the --base-url of `vllm serve` or "
            "`transformers serve`. If it is one of those, give --server vllm or transformers."
        )


def _listing(provider: OpenAiChat, retries: int) -> _Listing | Failure:
    models = _get(provider, f"{provider.endpoint}/models", retries)
    if isinstance(models, Failure):
        return models
    entries = models.get("data")
    if not isinstance(entries, list):
        return _Listing()
    from_vllm = [
        each for each in entries if isinstance(each, dict) and each.get("owned_by") == "vllm"
    ]
    if from_vllm:
        entry = next((each for each in from_vllm if each.get("id") == provider.name), {})
        source = provider.redactor.reply(str(entry.get("root") or ""))
        return _Listing("vllm", source, is_adapter=bool(entry.get("parent")))
    # The list of `transformers serve` has no mark of its own, and can be empty.
    routes = _get(provider, f"{provider.endpoint.removesuffix('/v1')}/openapi.json", retries=0)
    paths = routes.get("paths") if isinstance(routes, dict) else None
    if isinstance(paths, dict) and "/load_model" in paths and "/reset" in paths:
        return _Listing("transformers")
    return _Listing()


def _get(provider: OpenAiChat, url: str, retries: int) -> dict[str, Any] | Failure:
    """Returns a JSON object from the server. It may still be starting, so faults are retried."""

    def try_once() -> dict[str, Any] | Failure:
        call = TimedCall(min(provider.timeout, _LONGEST_WAIT))
        try:
            page = call.run(lambda: provider.client.get(url, cast_to=object))
        except Exception as error:
            if getattr(error, "status_code", None) == _NOT_IMPLEMENTED:
                return Failure("rejected", "rejected", "")
            return classify_error(error)
        return page if isinstance(page, dict) else {}

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_result(_may_be_starting),
        stop=tenacity.stop_after_attempt(retries + 1),
        wait=BACKOFF,
        retry_error_callback=lambda state: state.outcome and state.outcome.result(),
    )
    return retrying(try_once)


def _may_be_starting(result: object) -> bool:
    return isinstance(result, Failure) and result.reason in ("unreachable", "server_error")


def _files(
    name: str, listing: _Listing, sampler: Sampler, connection: Connection
) -> "ServedFiles | None":
    """Returns None if the model's files are not to be had here, as when the server is elsewhere."""
    if connection.model_files:
        return _read_files(connection.model_files, sampler)
    source = listing.source or name
    problem = f"There is no folder {source} here."
    if Path(source).is_dir() or hub.could_be_hub_id(hub.split_revision(source)[0]):
        try:
            return _read_files(source, sampler)
        except UserError as error:
            problem = str(error)
    if listing.is_adapter:
        raise UserError(
            f"{name} is an adapter, and only its files say at which resolution it was trained. "
            f"Give its export as --model-files, or its base if visplan did not train it. "
            f"{problem}"
        )
    warn(
        f"Without the files of {name}, the server's processor decides what the model sees, which "
        f"may differ from a run here. Give their folder or Hub id as --model-files. {problem}"
    )
    return None


def _read_files(source: str, sampler: Sampler) -> "ServedFiles":
    from visplan.models.hosted.served_files import ServedFiles  # which imports torch

    changes = sampler.model_dump(include=set(LocalSampler.model_fields), exclude_none=True)
    return ServedFiles(source, changes)
