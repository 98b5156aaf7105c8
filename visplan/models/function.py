"""A user's Python function, from a picture and a prompt to an answer, as a model."""

import importlib
import inspect
import secrets
import sys
import traceback
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from pathlib import Path, PurePath
from types import ModuleType
from typing import Any

from visplan.common.answers import Answer
from visplan.common.errors import UserError, is_out_of_memory
from visplan.common.seeds import digest
from visplan.models.interface import Reply, Request

PREFIX = "python:"

_SAME_AS = "same-as-"  # an id that starts so names the digest of stored results
_tokens: dict[int, str] = {}  # by the id() of each living function or object that was evaluated


class FunctionSolver:
    def __init__(
        self, function: str | Callable[..., object], as_answer: Callable[[object], Answer]
    ) -> None:
        self._as_answer = as_answer
        self._function = _imported(function) if isinstance(function, str) else function
        own_name = getattr(function, "__name__", type(function).__name__)
        self.name = function if isinstance(function, str) else str(own_name)
        self.digest = _digest_of(self._function)
        try:
            signature = inspect.signature(self._function)
            self._takes_seed = "seed" in list(signature.parameters)[2:]
            signature.bind(None, None, **({"seed": 0} if self._takes_seed else {}))
        except (TypeError, ValueError) as error:
            raise UserError(f"{self.name} should take a picture and a prompt: {error}.") from None

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        return list(map(self._reply, requests))

    def _reply(self, request: Request) -> Reply:
        seed = {"seed": request.seed % 2**32} if self._takes_seed else {}  # NumPy's range
        try:
            # A copy, because drawing on the puzzle's own picture would mislead the verifier.
            given = self._function(request.image.copy(), request.prompt, **seed)
            return given if isinstance(given, Reply) else Reply(self._as_answer(given))
        except (Exception, SystemExit) as error:
            if is_out_of_memory(error):
                raise
            last = traceback.extract_tb(error.__traceback__)[-1]
            detail = f"{type(error).__name__}: {error} ({Path(last.filename).name}:{last.lineno})"
            return Reply("", error=("model_failed", detail))


def _imported(name: str) -> Any:
    place, _, attribute = name.removeprefix(PREFIX).rpartition(":")
    if not (place and attribute):
        raise UserError(f"Cannot read '{name}'. Write it as python:FILE_OR_MODULE:NAME.")
    path = Path(place).expanduser()
    # A file finds its neighbours, and a module is also looked for here, as under `python`.
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)
    try:
        if path.suffix == ".py" or path.is_file():
            module = ModuleType(f"visplan_function_{path.stem}")
            module.__file__, sys.modules[module.__name__] = str(path), module
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
        else:
            module = importlib.import_module(place)
        return reduce(getattr, attribute.split("."), module)
    except (Exception, SystemExit) as error:
        raise UserError(f"Cannot load {name}. {type(error).__name__}: {error}") from error


def how_to_resume(stored_digest: str) -> str:
    return (
        "visplan cannot tell whether a function has changed, so a new process or a new definition "
        "resumes its results only under the same `visplan_id`. If it has not changed, set "
        f"`FUNCTION.visplan_id = '{_SAME_AS}{stored_digest}'` on it."
    )


def _digest_of(function: Any) -> str:
    """Returns a digest of its `visplan_id`, or else one that only this very object ever gets."""
    stated = getattr(function, "visplan_id", None)
    if isinstance(stated, str) and stated.startswith(_SAME_AS):
        return stated.removeprefix(_SAME_AS)
    if stated is not None:
        return digest(*_flattened(stated))
    # Each access makes a new bound method.
    parts = [function.__self__, function.__func__] if inspect.ismethod(function) else [function]
    return digest(*map(_token_of, parts))


def _token_of(value: object) -> str:
    if id(value) not in _tokens:
        try:
            weakref.finalize(value, _tokens.pop, id(value))
        except TypeError:  # nothing would tell us when another object takes its id
            return secrets.token_hex(8)
        _tokens[id(value)] = secrets.token_hex(8)
    return _tokens[id(value)]


def _flattened(value: object) -> Iterator[str]:
    if isinstance(value, str | bytes | int | float | PurePath | None):
        yield repr(value)
    elif isinstance(value, tuple | list | dict):
        for part in value.items() if isinstance(value, dict) else value:
            yield from _flattened(part)
    else:
        raise UserError(f"`visplan_id` should be a text such as 'v2', not {type(value).__name__}.")
