"""What an editor may do to a picture without changing what it shows."""

import io

import numpy as np
from PIL import Image, ImageFilter


def jpeg(picture, quality=50):
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=quality)
    return Image.open(buffer)


def noisy(picture):
    noise = np.random.default_rng(0).normal(0, 10, (picture.height, picture.width, 3))
    return Image.fromarray((np.asarray(picture) + noise).clip(0, 255).astype(np.uint8))


WEAR = {
    "none": lambda picture: picture,
    "jpeg": jpeg,
    "blur": lambda picture: picture.filter(ImageFilter.GaussianBlur(picture.width / 350)),
    "large": lambda picture: picture.resize((1024, 900), Image.Resampling.LANCZOS),
    "small": lambda picture: picture.resize((200, 200), Image.Resampling.BICUBIC),
    "dim": lambda picture: picture.point(lambda level: 0.94 * level),
    "noisy": noisy,
}
