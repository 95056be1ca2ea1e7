"""The model examples read text and pictures as people really have them, or say what is wrong."""

import sys

import numpy as np
import pytest
from helpers import ROOT
from PIL import ExifTags, Image

sys.path.append(str(ROOT / "examples"))
from command_line import read_text
from resnet import prepare, read_picture

TEXT = "Le café était fermé, alors Zoë est allée à la forêt.\nThe bill came to £5, which was naïve.\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_utf_8_is_the_same_however_it_was_saved(encoding, newline, tmp_path):
    (tmp_path / "text").write_text(TEXT, encoding, newline=newline)
    assert read_text(tmp_path / "text") == TEXT


@pytest.mark.parametrize(
    ("encoding", "text"), [("utf-16", TEXT), ("latin-1", TEXT), ("utf-16-le", "ASCII\n"), ("cp1251", "Утром в лесу\n")]
)
def test_another_encoding_has_to_be_named(encoding, text, tmp_path):
    (tmp_path / "text").write_text(text, encoding, newline="\r\n")
    with pytest.raises(ValueError, match="--encoding"):
        read_text(tmp_path / "text")
    assert read_text(tmp_path / "text", encoding) == text


@pytest.mark.parametrize("content", [b"", b"\xef\xbb\xbf", b" \r\n\r\n"])
def test_a_file_without_text_is_refused(content, tmp_path):
    (tmp_path / "text").write_bytes(content)
    with pytest.raises(ValueError, match="no text"):
        read_text(tmp_path / "text")


GREYS = np.linspace(0, 255, 24).round().astype(np.uint8).reshape(4, 6)


@pytest.mark.parametrize(
    ("name", "picture"),
    [
        *((f"{mode}.tiff", Image.fromarray(GREYS).convert(mode)) for mode in ["L", "LA", "RGBA", "CMYK", "I", "F"]),
        ("palette.gif", Image.fromarray(GREYS).convert("P")),
        ("16_bits.png", Image.fromarray(GREYS.astype(np.uint16) * 257)),
        ("12_bits.tiff", Image.fromarray(GREYS.astype(">u2") * 16)),
        ("fractions.tiff", Image.fromarray(GREYS.astype(np.float32) / 255)),
    ],
)
def test_every_mode_gives_the_same_pixels(name, picture, tmp_path):
    picture.save(tmp_path / name)
    np.testing.assert_array_equal(read_picture(tmp_path / name), np.dstack([GREYS] * 3))


def test_a_black_picture_of_16_bits_stays_black(tmp_path):
    Image.new("I;16", (2, 2)).save(tmp_path / "black.png")
    assert not np.any(read_picture(tmp_path / "black.png"))


def test_a_picture_is_turned_upright_and_put_on_white(tmp_path):
    exif, opacity = Image.Exif(), np.where(GREYS > 100, 255, 0).astype(np.uint8)
    exif[ExifTags.Base.Orientation] = 6  # to be turned a quarter clockwise
    Image.fromarray(np.rot90(np.dstack([GREYS, opacity]))).save(tmp_path / "turned.png", exif=exif)
    np.testing.assert_array_equal(read_picture(tmp_path / "turned.png").getchannel("G"), np.where(opacity, GREYS, 255))


def test_a_damaged_picture_is_refused(tmp_path, rng):
    path = tmp_path / "cut.jpg"
    Image.fromarray(rng.integers(256, size=(99, 99, 3), dtype=np.uint8)).save(path)
    for length in (2000, 0):
        path.write_bytes(path.read_bytes()[:length])
        with pytest.raises(ValueError, match=r"cannot read .*cut\.jpg as a picture"):
            read_picture(path)


@pytest.mark.parametrize(("size", "scaled", "corner"), [((120, 60), (80, 40), (24, 4)), ((10, 25), (40, 100), (4, 34))])
def test_preparing_scales_then_crops_then_standardises(size, scaled, corner, rng):
    picture = Image.fromarray(rng.integers(256, size=(*size[::-1], 3), dtype=np.uint8))
    mean, std = [0.1, 0.2, 0.3], [0.5, 1, 2]
    settings = {"input_size": [3, 32, 32], "crop_pct": 0.8, "interpolation": "bicubic", "mean": mean, "std": std}
    expected = picture.resize(scaled, Image.Resampling.BICUBIC).crop((*corner, *np.add(corner, 32)))
    np.testing.assert_allclose((prepare(picture, settings).transpose(1, 2, 0) * std + mean) * 255, expected, atol=1e-3)
