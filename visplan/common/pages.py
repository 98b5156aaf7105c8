"""Pages from a package's templates. Values are escaped, and only the page's own script may run."""

import base64
import hashlib
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup


def rendered(
    package: str, name: str, script: str | Sequence[str] | None = None, **values: Any
) -> str:
    """With `script`, the template also gets `script`, to inline, and `script_hash`, to allow it.

    Several files are joined into one script, in the given order.
    """
    if script:
        folder = files(package) / "templates"
        names = [script] if isinstance(script, str) else script
        code = "\n".join((folder / each).read_text(encoding="utf-8") for each in names)
        hashed = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
        values |= {"script": Markup(code), "script_hash": f"sha256-{hashed}"}
    return _templates(package).get_template(name).render(values)


@cache
def _templates(package: str) -> Environment:
    """It is kept, because compiling a page's templates takes longer than rendering them."""
    return Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader("visplan.common")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
