import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from visplan.common.pictures import PictureError, is_picture, load_picture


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


GREYS = np.array([[0, 51], [204, 255]])


@pytest.mark.parametrize(
    "values",
    [
        (GREYS / 255).astype(np.float32),
        GREYS.astype(np.float32),
        (GREYS * 257).astype(np.float32),
        GREYS.astype(np.int32),
        (GREYS * 257).astype(np.int32),
        GREYS.astype(np.uint16),
        (GREYS * 257).astype(">u2"),
    ],
)
def test_floats_and_deep_integers_keep_their_greys(tmp_path, values):
    Image.fromarray(values).save(tmp_path / "a.tiff")
    assert np.array_equal(np.asarray(load_picture(tmp_path / "a.tiff", "a"))[..., 0], GREYS)


@pytest.mark.parametrize(
    "values",
    [
        (GREYS / 127.5 - 1).astype(np.float32),
        np.where(GREYS, GREYS, np.nan).astype(np.float32),
        (GREYS * 16).astype(np.uint16),
        (GREYS * 0x01010101).astype(np.uint32).view(np.int32),
        (GREYS * 2**23).astype(np.int32),
    ],
)
def test_values_of_an_unclear_scale_are_refused(tmp_path, values):
    Image.fromarray(values).save(tmp_path / "a.tiff")
    with pytest.raises(PictureError, match=r"a has values from .* 8 bits"):
        load_picture(tmp_path / "a.tiff", "a")


def test_16_bit_colour_is_read_or_refused_but_never_black():
    def png(red):
        chunks = [
            b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0),
            b"IDAT" + zlib.compress(struct.pack(">BHHH", 0, red, 0, 0)),
            b"IEND",
        ]
        framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
        return b"\x89PNG\r\n\x1a\n" + b"".join(framed)

    assert load_picture(png(65535), "a").getpixel((0, 0)) == (255, 0, 0)
    with pytest.raises(PictureError, match="16-bit"):
        load_picture(png(255), "a")


def test_lab_colours_are_converted(tmp_path):
    Image.new("RGB", (2, 2), (200, 30, 30)).convert("LAB").save(tmp_path / "a.tiff")
    shown = load_picture(tmp_path / "a.tiff", "a").getpixel((0, 0))
    assert shown == pytest.approx((200, 30, 30), abs=3)


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.tiff", "a.webp"])
def test_several_frames_are_refused_unless_any_picture_will_do(tmp_path, name):
    first, last = (Image.new("RGB", (8, 8), colour) for colour in ("white", "blue"))
    first.save(tmp_path / name, save_all=True, append_images=[last])
    with pytest.raises(PictureError, match="several frames"):
        load_picture(tmp_path / name, name)
    assert load_picture(tmp_path / name, name, enough_px=8).getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize(("name", "side"), [("a.tiff", 2), ("a.mpo", 8)])
def test_a_preview_is_no_second_frame(tmp_path, name, side):
    preview = Image.new("RGB", (side, side), "blue")
    Image.new("RGB", (8, 8), "white").save(tmp_path / name, save_all=True, append_images=[preview])
    assert load_picture(tmp_path / name, name).getcolors() == [(64, (255, 255, 255))]


def test_pictures_are_the_files_that_pillow_decodes():
    assert all(map(is_picture, ["a.JFIF", "a.avif", "a.jp2", "a.tga", "a.ppm", "a.mpo"]))
    assert not any(map(is_picture, ["a.h5", "a.pdf", "a.eps", "a.mpg", "a.txt", "png"]))
