"""The built-in editor's networks: one small recurrent block between an encoder and a decoder.

Tensors are in the network's own batch layout, with one position for each patch and channels last.
Pixels are given as ink, which runs from 0 for white to 1.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from diffusers import ConfigMixin, ModelMixin
from diffusers.configuration_utils import register_to_config
from diffusers.loaders import PeftAdapterMixin
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from visplan.common.seeds import derive_seed
from visplan.models.decoding import seeded

_GUTTER = 1  # a 3×3 convolution reaches one patch
_RELATIONS = 6
_MESSAGE_SCALE = 0.25  # of one message among the several that a board's cell sums

# What weights files, adapters, checkpoints and `lora.targets` call the networks' parts. These names
# are a stored format, so torch registers the parts under them, and only the code uses the keys.
STORED_NAMES = {
    "stem": "look",
    "bottleneck": "narrow",
    "context": "compare",
    "message": "tell",
    "aggregate": "spread",
    "update": "revise",
    "decoder": "widen",
    "head": "paint",
    "pooling_logits": "gaze",
    "log_colour_scale": "log_fussiness",
}


class Mosaic:
    """A batch of pictures side by side on one sheet, which wastes less than padding does."""

    def __init__(self, tiles: Sequence[Tensor], device: torch.device) -> None:
        shapes = [(tile.shape[0], tile.shape[1]) for tile in tiles]
        widest, total = max(w for _, w in shapes), sum(w + _GUTTER for _, w in shapes)
        # Wider sheets than this gain little, and would make the search quadratic.
        widths = range(widest, min(total, 8 * widest) + 1)
        layouts = (_shelves(shapes, width) for width in widths)
        self._places, self._rows, self._columns = min(layouts, key=lambda fit: fit[1] * fit[2])
        self._device = device
        self.mask = self.join([torch.ones(*shape, 1) for shape in shapes])

    def join(self, tiles: Sequence[Tensor]) -> Tensor:
        """(rows, columns, channels), with zeros between the tiles."""
        sheet = tiles[0].new_zeros(self._rows, self._columns, tiles[0].shape[-1])
        for place, tile in zip(self._places, tiles, strict=True):
            sheet[place] = tile
        return sheet.to(self._device)

    def split(self, sheet: Tensor) -> list[Tensor]:
        return [sheet[place] for place in self._places]


class Strip:
    """Every patch of every tile in one row, for layers that do not look at neighbours."""

    def __init__(self, tiles: Sequence[Tensor], device: torch.device) -> None:
        self.shapes, self._device = [tile.shape[:2] for tile in tiles], device
        self.mask = torch.ones(sum(shape.numel() for shape in self.shapes), 1, device=device)

    def join(self, tiles: Sequence[Tensor]) -> Tensor:
        """(patches, channels)."""
        return torch.cat([tile.flatten(0, 1) for tile in tiles]).to(self._device)

    def split(self, strip: Tensor) -> list[Tensor]:
        pieces = strip.split([shape.numel() for shape in self.shapes])
        return [piece.unflatten(0, shape) for piece, shape in zip(pieces, self.shapes, strict=True)]


Layout = Mosaic | Strip


def _shelves(shapes: list[tuple[int, int]], width: int) -> tuple[list[Any], int, int]:
    """Tallest first, left to right. Returns each tile's place, and the sheet's rows and columns."""
    places = {}
    top = left = rows = columns = 0
    for index in sorted(range(len(shapes)), key=shapes.__getitem__, reverse=True):
        height, length = shapes[index]
        if left + length > width:
            top, left = rows + _GUTTER, 0
        places[index] = slice(top, top + height), slice(left, left + length)
        rows, columns = max(rows, top + height), max(columns, left + length)
        left += length + _GUTTER
    return [places[index] for index in range(len(shapes))], rows, columns


class LoopedNetwork(ModelMixin, ConfigMixin, PeftAdapterMixin):
    """With `pen`, it paints one learnt colour and predicts only how much of it each pixel gets."""

    lora_targets: ClassVar[tuple[str, ...]]

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(STORED_NAMES.get(name, name), value)

    def __getattr__(self, name: str) -> Any:
        return super().__getattr__(STORED_NAMES.get(name, name))

    def _add_head(self, head: nn.Module) -> None:
        self.head = head
        for parameter in head.parameters():
            nn.init.zeros_(parameter)
        if self.config.pen:
            self.pen_ink = nn.Parameter(torch.full((3,), 0.75))

    @abstractmethod
    def lay_out(self, tiles: Sequence[Tensor]) -> Layout: ...

    @abstractmethod
    def connections(self, ink: Tensor, layout: Any) -> Any:
        """Which patches pass messages to which, in the form that `iterate` needs."""

    @abstractmethod
    def encode(self, ink: Tensor, links: Any = None) -> Tensor: ...

    @abstractmethod
    def conditioning(self, puzzle: Tensor, hint: Tensor) -> Tensor:
        """The input that is injected into every loop. `puzzle` comes from `encode`."""

    @abstractmethod
    def iterate(self, state: Tensor, conditioning: Tensor, links: Any, loops: int) -> Tensor: ...

    @abstractmethod
    def strokes(self, state: Tensor, conditioning: Any = None, links: Any = None) -> Tensor:
        """Each pixel's share of the pen's colour, or without a pen, its change in ink."""

    def change(self, strokes: Tensor, ink: Tensor) -> Tensor:
        if not self.config.pen:
            return strokes.float()
        to_pen: Tensor = self.pen_ink - ink.unflatten(-1, (-1, 3))
        return (strokes[..., None] * to_pen).flatten(-2)

    @property
    def starts_at_random(self) -> bool:
        return bool(self.config.get("random_start"))

    def initial_state(self, tile: Tensor, seed: int) -> Tensor:
        shape = *tile.shape[:-1], self.config.width
        if self.starts_at_random:
            return torch.randn(shape, generator=seeded(derive_seed("state", seed))).to(self.device)
        return torch.zeros(shape, device=self.device)

    def forward(
        self, ink: Tensor, hint: Tensor, layout: Layout, state: Tensor, loops: int, warm_loops: int
    ) -> tuple[Tensor, Tensor]:
        """The predicted change, and the state to go on from. `warm_loops` get no gradients."""
        connections = self.connections(ink, layout)
        conditioning = self.conditioning(self.encode(ink, connections), hint)
        if warm_loops:
            with torch.no_grad():
                state = self.iterate(state, conditioning, connections, warm_loops)
            # Autocast would go on using the weights that it has just cast without gradients.
            torch.clear_autocast_cache()
        state = self.iterate(state, conditioning, connections, loops)
        return self.change(self.strokes(state, conditioning, connections), ink), state


def normalised(features: Tensor) -> Tensor:
    return functional.layer_norm(features, features.shape[-1:])


class LoopedEditorModel(LoopedNetwork):
    """A convolutional block: each loop carries information one patch further, as a maze needs.

    `gap_px` is the width between dark lines at which the network works, or None for any.
    """

    lora_targets = ("stem", "bottleneck", "puzzle_in", "aggregate", "update", "decoder", "head")

    @register_to_config
    def __init__(
        self, patch: int = 5, width: int = 64, gap_px: float | None = 8.6, pen: bool = False
    ) -> None:
        super().__init__()
        pixels = 3 * patch**2
        self.stem = nn.Conv2d(pixels, 2 * width, 3, padding=1)
        self.bottleneck = nn.Conv2d(2 * width, width, 1)
        self.puzzle_in = nn.Conv2d(width, width, 1)
        self.hint_in = nn.Conv2d(pixels, width, 1, bias=False)
        self.aggregate = nn.Conv2d(width, width, 3, padding=1)
        self.update = nn.Conv2d(width, width, 1)
        self.decoder = nn.Conv2d(width, 2 * width, 3, padding=1)
        self._add_head(nn.Conv2d(2 * width, patch**2 if pen else pixels, 1))

    def lay_out(self, tiles: Sequence[Tensor]) -> Mosaic:
        return Mosaic(tiles, self.device)

    def connections(self, ink: Tensor, layout: Mosaic) -> Tensor:
        return layout.mask

    def encode(self, ink: Tensor, links: Any = None) -> Tensor:
        features = functional.gelu(_convolved(self.stem, ink))
        features = functional.gelu(_convolved(self.bottleneck, features))
        return _convolved(self.puzzle_in, normalised(features))

    def conditioning(self, puzzle: Tensor, hint: Tensor) -> Tensor:
        return puzzle + _convolved(self.hint_in, hint)

    def iterate(self, state: Tensor, conditioning: Tensor, links: Tensor, loops: int) -> Tensor:
        # Masking keeps the state of one picture in a mosaic from reaching its neighbours.
        for _ in range(loops):
            received = functional.relu(_convolved(self.aggregate, state) + conditioning)
            state = normalised(state + _convolved(self.update, received)) * links
        return state

    def strokes(self, state: Tensor, conditioning: Any = None, links: Any = None) -> Tensor:
        return _convolved(self.head, functional.gelu(_convolved(self.decoder, state)))


def _convolved(layer: nn.Module, sheet: Tensor) -> Tensor:
    """The channels stay last in memory, so nothing is copied."""
    result: Tensor = layer(sheet[None].permute(0, 3, 1, 2))
    return result.permute(0, 2, 3, 1).squeeze(0)


def _gelu(features: Tensor) -> Tensor:
    """On a CPU, torch's own keeps a kernel for each batch shape, which pins gigabytes of heap."""
    return features * (1 + torch.erf(features / 2**0.5)) / 2


class Adjacency(NamedTuple):
    weights: Tensor  # (relation × board, cell, cell), with boards padded to the largest
    places: Tensor  # each cell of the strip, among the padded boards' cells


class BoardEditorModel(LoopedNetwork):
    """Message passing between the cells that share a row, a column, a corner or a colour.

    It learns where in a cell to look for its colour, and how near two colours must be.
    """

    lora_targets = ("stem", "puzzle_in", "message", "aggregate", "update", "decoder", "head")

    @register_to_config
    def __init__(
        self, patch: int = 12, width: int = 64, pen: bool = True, random_start: bool = False
    ) -> None:
        super().__init__()
        pixels, sent = 3 * patch**2, _RELATIONS * max(1, width // 4)
        offsets = torch.linspace(-1, 1, patch) ** 2
        self.pooling_logits = nn.Parameter(-8 * (offsets[:, None] + offsets).flatten())
        self.log_colour_scale = nn.Parameter(torch.full((3,), 3.0))
        self.stem = nn.Linear(pixels, width // 2)
        self.puzzle_in = nn.Linear(width // 2, 2 * width)
        self.hint_in = nn.Linear(pixels, 2 * width, bias=False)
        self.message = nn.Linear(width, sent)
        self.aggregate = nn.Linear(width + sent, 2 * width)
        self.update = nn.Linear(2 * width, width)
        self.decoder = nn.Linear(width, width)
        self._add_head(nn.Linear(width, patch**2 if pen else pixels))

    def lay_out(self, tiles: Sequence[Tensor]) -> Strip:
        return Strip(tiles, self.device)

    def connections(self, ink: Tensor, layout: Strip) -> Adjacency:
        grids = [torch.cartesian_prod(*map(torch.arange, shape)) for shape in layout.shapes]
        rows, columns = pad_sequence(grids, True, -1).to(ink.device).unbind(2)
        places = (rows.flatten() >= 0).nonzero()[:, 0]
        colours = (ink.unflatten(1, (-1, 3)) * self.pooling_logits.softmax(0)[:, None]).sum(1)
        colours = _padded(colours * self.log_colour_scale.exp(), places, rows.shape)
        alike = (-(colours[:, :, None] - colours[:, None]).square().sum(3)).exp()
        down, across = ((axis[:, :, None] - axis[:, None]).abs() for axis in (rows, columns))
        others = down + across > 0
        row, column, near = down == 0, across == 0, torch.maximum(down, across) == 1
        relations = [row, column, near, alike, alike * row, alike * column]
        weights = [_MESSAGE_SCALE * others * relation for relation in relations]
        return Adjacency(torch.cat(weights), places)

    def encode(self, ink: Tensor, links: Any = None) -> Tensor:
        puzzle: Tensor = self.puzzle_in(_gelu(self.stem(ink)))
        return puzzle

    def conditioning(self, puzzle: Tensor, hint: Tensor) -> Tensor:
        return torch.add(puzzle, self.hint_in(hint))

    def iterate(self, state: Tensor, conditioning: Tensor, links: Adjacency, loops: int) -> Tensor:
        weights, places = links
        shape = len(weights) // _RELATIONS, weights.shape[1]
        for _ in range(loops):
            sent = _padded(functional.relu(self.message(state)), places, shape)
            received = weights @ rearrange(sent, "b cell (r c) -> (r b) cell c", r=_RELATIONS)
            received = rearrange(received, "(r b) cell c -> (b cell) (r c)", r=_RELATIONS)
            both = torch.cat([state, received.index_select(0, places)], dim=1)
            hidden = functional.relu(self.aggregate(both) + conditioning)
            state = normalised(state + self.update(hidden))
        return state

    def strokes(self, state: Tensor, conditioning: Any = None, links: Any = None) -> Tensor:
        strokes: Tensor = self.head(_gelu(self.decoder(state)))
        return strokes


def _padded(strip: Tensor, places: Tensor, shape: Sequence[int]) -> Tensor:
    """(board, cell, channel), with zeros where a board has no such cell."""
    padded = strip.new_zeros(shape[0] * shape[1], strip.shape[1])
    return padded.index_copy_(0, places, strip).view(*shape, -1)
