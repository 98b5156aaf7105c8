"""VAE latents and text or vision embeddings, cached under a hash of their picture or prompt."""

import hashlib
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import torch
from cachetools import LRUCache
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

Encoding = dict[str, torch.Tensor]

_MEMORY_BYTES = 2**28


def _size(encoding: Encoding) -> int:
    return sum(tensor.nbytes for tensor in encoding.values())


class EncodingCache:
    """Recent ones stay in memory. A folder must hold those of one model in one precision."""

    def __init__(self, folder: Path | None = None, spare_bytes: float = 0) -> None:
        self._folder, self._spare_bytes = folder, spare_bytes
        self._recent: LRUCache[str, Encoding] = LRUCache(
            _MEMORY_BYTES, lambda encoding: min(_size(encoding), _MEMORY_BYTES)
        )

    @property
    def has_room(self) -> bool:
        return self._folder is not None and self._spare_bytes > 0

    def get(self, encode: Callable[[], Encoding], *content: str | torch.Tensor) -> Encoding:
        """Returns the encoding, on the CPU. `content` is all that it depends on."""
        key = _key(content)
        if key not in self._recent:
            self._recent[key] = self._read(key) or self._write(
                key, *_computed(lambda: [encode()], "cpu")
            )
        return self._recent[key]

    def get_many(
        self,
        encode: Callable[[list[int]], Sequence[Encoding]],
        contents: Sequence[tuple[str | torch.Tensor, ...]],
    ) -> list[Encoding]:
        """`encode` gets the indices of the missing ones, once each. They stay on its device."""
        keys = list(map(_key, contents))
        found = {key: self._recent.get(key) or self._read(key) or {} for key in dict.fromkeys(keys)}
        missing = [key for key, encoding in found.items() if not encoding]
        if missing:
            encodings = _computed(lambda: encode(list(map(keys.index, missing))))
            for key, encoding in zip(missing, encodings, strict=True):
                found[key] = self._write(key, encoding)
        self._recent.update(found)
        return [found[key] for key in keys]

    def _read(self, key: str) -> Encoding | None:
        if self._folder is not None:
            with suppress(OSError, SafetensorError):
                stored = load_file(self._folder / key)
                # A copy, because each mapped file would stay open.
                return {name: value.clone() for name, value in stored.items()}
        return None

    def _write(self, key: str, encoding: Encoding) -> Encoding:
        if self._folder is not None and self.has_room:
            partial = self._folder / f".{uuid.uuid4().hex}"
            try:
                self._folder.mkdir(parents=True, exist_ok=True)
                save_file(encoding, partial)
                partial.replace(self._folder / key)
                self._spare_bytes -= _size(encoding)
            except (OSError, SafetensorError):
                partial.unlink(missing_ok=True)
                self._spare_bytes = 0
        return encoding


def _computed(
    encode: Callable[[], Sequence[Encoding]], target: str | None = None
) -> list[Encoding]:
    # Without autocast, an encoding is the same in a training step as anywhere else.
    device = "cuda" if torch.cuda.is_available() else "cpu"
    with torch.no_grad(), torch.autocast(device, enabled=False):
        # A copy, because a view would keep its whole batch in memory.
        return [
            {
                name: tensor.to(device=target, copy=True).contiguous()
                for name, tensor in encoding.items()
            }
            for encoding in encode()
        ]


def _key(content: tuple[str | torch.Tensor, ...]) -> str:
    hashed = hashlib.sha256()
    for part in content:
        data = part.encode() if isinstance(part, str) else part.cpu().numpy().tobytes()
        hashed.update(f"{getattr(part, 'shape', len(data))}".encode() + data)
    return hashed.hexdigest()[:32]
