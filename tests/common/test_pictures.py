import numpy as np
import pytest
from PIL import Image

from visplan.common.pictures import PictureError, load_picture


def test_exif_rotation_is_applied(tmp_path):
    stored = Image.new("RGB", (4, 2), "white")
    stored.putpixel((0, 0), (255, 0, 0))
    exif = Image.Exif()
    exif[0x0112] = 6
    stored.save(tmp_path / "a.png", exif=exif)
    shown = load_picture(tmp_path / "a.png", "a")
    assert shown.size == (2, 4)
    assert shown.getpixel((1, 0)) == (255, 0, 0)


@pytest.mark.parametrize(
    ("picture", "name", "colour"),
    [
        (Image.new("RGBA", (2, 2), (0, 0, 0, 0)), "a.png", (255, 255, 255)),
        (Image.new("L", (2, 2), 90), "a.PNG", (90, 90, 90)),
        (Image.fromarray(np.full((2, 2), 0x8000, np.uint16)), "a.png", (128, 128, 128)),
        (Image.new("CMYK", (2, 2), (0, 255, 255, 0)), "a.tiff", (255, 0, 0)),
    ],
)
def test_pictures_load_as_a_viewer_shows_them(tmp_path, picture, name, colour):
    picture.save(tmp_path / name)
    assert load_picture(tmp_path / name, name).getpixel((0, 0)) == colour


def test_unusable_pictures_are_named(tmp_path):
    Image.new("1", (9000, 9000)).save(tmp_path / "huge.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "huge.png").read_bytes()[:20])
    for name, cause in [("huge", "more than"), ("cut", "not a readable"), ("gone", "not exist")]:
        with pytest.raises(PictureError, match=f"{name} .*{cause}"):
            load_picture(tmp_path / f"{name}.png", name)
