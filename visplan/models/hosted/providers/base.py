"""What all providers share: an endpoint with its key, and the picture and prompt that are sent."""

import os
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar
from urllib.parse import urlsplit

from visplan.common.answers import Form
from visplan.common.errors import UserError, install_command
from visplan.common.pictures import png_bytes, resized
from visplan.models.hosted.keys import Redactor, read_key
from visplan.models.hosted.letterbox import letterboxed
from visplan.models.hosted.settings import Connection, Sampler, check_address
from visplan.models.hosted.transport import http_client
from visplan.models.interface import Reply, Request
from visplan.models.resolution import canvas_size

CHAT_SETTINGS = (
    "resolution",
    "detail",
    "temperature",
    "top_p",
    "max_tokens",
    "reasoning_effort",
    "json_mode",
    "send_seed",
)


@dataclass(frozen=True)
class PartialReply(Reply):
    """The start of a reply. Another request with the token gets what follows."""

    continuation_token: bytes | None = None


class Provider(ABC):
    """An SDK's client for one model at one endpoint, with the key that belongs there."""

    extra: ClassVar[str]  # visplan's extra that installs the SDK
    key_variables: ClassVar[tuple[str, ...]]
    own_hosts: ClassVar[str]  # a pattern for the hosts that may get the keys in those variables
    default_endpoint: ClassVar[str]
    endpoint_variable: ClassVar[str] = ""  # where the SDK looks for another address
    settings: ClassVar[tuple[str, ...]]  # the sampler settings that it takes
    details: ClassVar[tuple[str, ...]] = ()  # its values for the setting `detail`
    bills_input: ClassVar[bool] = True
    form: Form = "drawn"

    def __init__(self, name: str, sampler: Sampler, connection: Connection) -> None:
        self.name = name
        self.sampler = sampler.restricted_to(self.settings)
        if self.sampler.detail and self.sampler.detail not in self.details:
            raise UserError(
                f"sampler: This provider's detail is one of {', '.join(self.details)}, "
                f"not '{self.sampler.detail}'."
            )
        self.timeout = connection.timeout
        self.endpoint = self._find_endpoint(connection.base_url)
        url = urlsplit(self.endpoint)
        is_own_host = re.fullmatch(self.own_hosts, url.hostname or "") is not None
        self.is_own_server = is_own_host and url.scheme == "https"
        if connection.api_key_env:
            self.key = read_key([connection.api_key_env])
        elif self.is_own_server:
            self.key = read_key(self.key_variables)
        else:
            self.key = read_key([])

        key_variables = list(self.key_variables)
        if connection.api_key_env:
            key_variables.append(connection.api_key_env)
        self.redactor = Redactor(key_variables)
        if self.redactor.reply(url.path) != url.path:
            raise UserError("The server's address holds a key, which would be stored. Remove it.")
        try:
            self.client = self._make_client()
        except ImportError as error:
            raise UserError(f"{name} needs its SDK: {install_command(self.extra)}.") from error

    @abstractmethod
    def _make_client(self) -> Any: ...

    @abstractmethod
    def ask(self, request: Request, continuation_token: bytes | None) -> Reply:
        """Sends a request. A drawing has the provider's size, and the SDK's errors pass through."""

    def _find_endpoint(self, base_url: str | None) -> str:
        address = base_url or os.environ.get(self.endpoint_variable) or self.default_endpoint
        try:
            check_address(address)
        except ValueError as error:
            raise UserError(f"{self.endpoint_variable}: {error}") from None
        return address.rstrip("/")

    def _http_client(self, httpx: ModuleType) -> Any:
        """Returns a client that sends another server the named key, and no other credential."""
        only_headers = None if self.is_own_server else self._key_header()
        return http_client(httpx, self.endpoint, only_headers)

    def _key_header(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.key.value}"}

    def _prompt(self, request: Request) -> str:
        if not self.sampler.json_mode:
            return request.prompt
        fields = '"reasoning": ..., "answer": ...' if request.think else '"answer": ...'
        return f"{request.prompt} Give your whole reply as a JSON object: {{{fields}}}."

    def _seed(self, request: Request) -> int | None:
        return request.seed % 2**31 if self.sampler.send_seed else None

    def _png(self, request: Request) -> bytes:
        """Returns the picture that is sent, in a format that loses nothing."""
        picture, resolution = request.image, self.sampler.resolution
        if self.form == "drawn":
            picture = letterboxed(picture, resolution)
        elif resolution:
            picture = resized(picture, canvas_size(picture.size, resolution))
        return png_bytes(picture)


def without_none(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
