"""One small convolutional block, looped: each loop carries news one patch further."""

import torch
from diffusers import ConfigMixin, ModelMixin
from diffusers.configuration_utils import register_to_config
from diffusers.loaders import PeftAdapterMixin
from torch import Tensor, nn
from torch.nn import functional


class LoopedEditorModel(ModelMixin, ConfigMixin, PeftAdapterMixin):
    """Tensors are (batch, channels, rows, columns), with one position for each patch.

    `gap_px` is the width between dark lines at which the network works, or None for any.
    """

    @register_to_config
    def __init__(self, patch: int = 5, width: int = 64, gap_px: float | None = 8.6) -> None:
        super().__init__()
        pixels = 3 * patch**2
        self.look = nn.Conv2d(pixels, 2 * width, 3, padding=1)
        self.narrow = nn.Conv2d(2 * width, width, 1)
        self.puzzle_in = nn.Conv2d(width, width, 1)
        self.hint_in = nn.Conv2d(pixels, width, 1, bias=False)
        self.spread = nn.Conv2d(width, width, 3, padding=1)
        self.revise = nn.Conv2d(width, width, 1)
        self.widen = nn.Conv2d(width, 2 * width, 3, padding=1)
        self.paint = nn.Conv2d(2 * width, pixels, 1)
        for parameter in self.paint.parameters():
            nn.init.zeros_(parameter)

    def encode(self, ink: Tensor) -> Tensor:
        features = functional.gelu(self.narrow(functional.gelu(self.look(ink))))
        puzzle: Tensor = self.puzzle_in(_normalised(features))
        return puzzle

    def think(self, state: Tensor, clues: Tensor, mask: Tensor, loops: int) -> Tensor:
        # Masking keeps the state of one picture in a mosaic from reaching its neighbours.
        for _ in range(loops):
            change = self.revise(functional.relu(self.spread(state) + clues))
            state = _normalised(state + change) * mask
        return state

    def forward(
        self,
        puzzle: Tensor,
        hint: Tensor,
        mask: Tensor,
        loops: int,
        warm_loops: int = 0,
        state: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The predicted change to the picture, and the state to go on from.

        `puzzle` comes from `encode`. `warm_loops` run first, without gradients.
        """
        clues = puzzle + self.hint_in(hint)
        mask = mask.to(clues.dtype)
        state = torch.zeros_like(clues) if state is None else state
        if warm_loops:
            with torch.no_grad():
                state = self.think(state, clues, mask, warm_loops)
            # Autocast would go on using the weights that it has just cast without gradients.
            torch.clear_autocast_cache()
        state = self.think(state, clues, mask, loops)
        return self.paint(functional.gelu(self.widen(state))), state


def _normalised(features: Tensor) -> Tensor:
    channels_last = features.permute(0, 2, 3, 1)
    return functional.layer_norm(channels_last, channels_last.shape[-1:]).permute(0, 3, 1, 2)
