"""Putting a puzzle and its answer on one grid of pixels, and of tokens."""

import numpy as np
import torch
from einops import rearrange, reduce
from PIL import Image
from torch import Tensor

from visplan.common.pictures import as_rgb, resized

Grid = tuple[int, int]  # a picture's rows and columns of tokens

_CHANGED = 24  # of 255, in any channel


def to_bytes(picture: Image.Image, size: tuple[int, int]) -> Tensor:
    """(y, x, channel), which is a quarter as large to send between processes as floats."""
    return torch.from_numpy(np.array(resized(picture, size)))


def to_signed(pixels: Tensor) -> Tensor:
    """One picture or several as a batch, from −1 to 1."""
    return rearrange(pixels.float() / 255 * 2 - 1, "... y x rgb -> (...) rgb y x")


def to_picture(signed: Tensor) -> Image.Image:
    """Where a fourth channel makes it transparent, white shows through."""
    levels = ((signed.float() / 2 + 0.5).clamp(0, 1) * 255).round().to(torch.uint8)
    return as_rgb(Image.fromarray(rearrange(levels, "1 rgb y x -> y x rgb").cpu().numpy()))


def packed(latents: Tensor) -> Tensor:
    """A batch's latents as one run of tokens, each of 2×2 positions."""
    return rearrange(latents, "b c (y p) (x q) -> (b y x) (c p q)", p=2, q=2)


def unpacked(tokens: Tensor, grid: Grid) -> Tensor:
    return rearrange(tokens, "(b y x) (c p q) -> b c (y p) (x q)", y=grid[0], x=grid[1], p=2, q=2)


def token_weights(source: Tensor, target: Tensor, token_px: int, changed_weight: float) -> Tensor:
    """Each token's weight in the loss: 1, and `changed_weight` more where the answer differs."""
    apart = (source.short() - target.short()).abs()
    most = reduce(apart, "(y p) (x q) rgb -> (y x)", "max", p=token_px, q=token_px)
    return 1 + changed_weight * (most > _CHANGED).float()
