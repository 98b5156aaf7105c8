"""The two forms of an answer: editors draw it, and language models write it."""

from typing import Literal

from PIL import Image

Answer = Image.Image | str
Form = Literal["drawn", "written"]
