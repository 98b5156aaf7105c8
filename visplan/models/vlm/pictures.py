"""How a picture reaches a VLM. By default, its processor treats it as its publisher set it up."""

import math
from typing import Any

from PIL import Image, ImageOps

from visplan.common.pictures import resized
from visplan.common.settings import Settings
from visplan.models.resolution import Resolution, canvas_size

_TILING_SWITCHES = ("do_image_splitting", "crop_to_patches", "do_pan_and_scan")
_MOST_ASPECT_RATIO = 200  # that Qwen-VL's processor takes


class PictureSettings(Settings):
    """The part of a VLM's `sampler` section that training follows too."""

    resolution: Resolution = None
    tiles: bool | None = None  # whether the processor also cuts the picture into enlarged parts
    pad_to_square: bool | None = None  # a model whose processor crops turns it on
    resize_first: bool = False  # whether visplan applies `resolution`, where the processor could


def crops(processor: Any) -> bool:
    """Whether it keeps only a picture's centre. LLaVA-NeXT crops its tiles, which loses nothing."""
    pictures = processor.image_processor
    is_tiled = hasattr(pictures, "image_grid_pinpoints")
    return bool(getattr(pictures, "do_center_crop", False)) and not is_tiled


def _has_tile_size(processor: Any) -> bool:
    """Whether it scales pictures to tiles of a size that can be set, as SmolVLM's does."""
    return hasattr(processor.image_processor, "max_image_size")


def _has_area_limits(processor: Any) -> bool:
    """Whether it keeps a picture's proportions and limits its area, as Qwen-VL's does."""
    pictures = processor.image_processor
    return hasattr(pictures, "merge_size") and bool(pictures.size.longest_edge)


def configure_processor(processor: Any, settings: PictureSettings) -> dict[str, bool]:
    """Puts the settings into the processor, so that its files carry them to other tools.

    Returns the options that each call needs too, because some processors have their own defaults.
    """
    pictures, resolution, tiles = processor.image_processor, settings.resolution, settings.tiles
    size_class = type(pictures.size)
    if tiles is None and resolution:
        tiles = False  # enlarged tiles would undo the size that was asked for

    options = {}
    if tiles is not None:
        options = {key: tiles for key in _TILING_SWITCHES if hasattr(pictures, key)}
        vars(pictures).update(options)

    if _has_tile_size(processor):
        if resolution:
            zoom = resolution / pictures.max_image_size["longest_edge"]
            processor.image_seq_len = round(processor.image_seq_len * zoom**2)
            pictures.max_image_size = {"longest_edge": resolution}
            if not settings.resize_first:  # the number of tiles stays the same
                pictures.size = size_class(longest_edge=round(pictures.size.longest_edge * zoom))
        if tiles is False:
            pictures.size = size_class(**pictures.max_image_size)
    elif _has_area_limits(processor) and resolution and not settings.resize_first:
        # It rounds sides up at the lower limit and down at the upper one, so each has some slack.
        least, most = (resolution - 1) ** 2, (resolution + 1) ** 2
        pictures.size = size_class(shortest_edge=least, longest_edge=most)

    if settings.pad_to_square and crops(processor):
        pictures.size = pictures.crop_size  # from a larger size, even a square would lose its edges
    return options


def size_options(processor: Any, settings: PictureSettings) -> dict[str, Any]:
    """Returns the sizes that `configure_processor` may have set, for a processor elsewhere."""
    pictures = processor.image_processor
    if _has_tile_size(processor):
        tile = {"max_image_size": pictures.max_image_size, "image_seq_len": processor.image_seq_len}
        return {"size": dict(pictures.size), **tile}
    if _has_area_limits(processor) or (settings.pad_to_square and crops(processor)):
        return {"size": dict(pictures.size)}
    return {}


def is_resized_first(processor: Any, settings: PictureSettings) -> bool:
    """Whether visplan brings a picture to `resolution` itself, before the processor gets it."""
    processor_resizes = _has_tile_size(processor) or _has_area_limits(processor)
    return bool(settings.resolution) and (settings.resize_first or not processor_resizes)


def padding_colour(processor: Any) -> tuple[int, ...]:
    """Returns the mean colour, with which LLaVA's pictures were padded in its training."""
    return tuple(int(255 * mean) for mean in processor.image_processor.image_mean)


def prepared(image: Image.Image, processor: Any, settings: PictureSettings) -> Image.Image:
    """Returns the picture that the processor is given."""
    if is_resized_first(processor, settings):
        image = resized(image, canvas_size(image.size, settings.resolution))

    least_side = 0
    if settings.pad_to_square:
        least_side = max(image.size)
    elif _has_area_limits(processor):
        least_side = math.ceil(max(image.size) / _MOST_ASPECT_RATIO)
    if min(image.size) >= least_side:
        return image
    size = max(image.width, least_side), max(image.height, least_side)
    return ImageOps.pad(image.convert("RGB"), size, color=padding_colour(processor))
