"""Say what is in a picture, with ResNet-18 (He et al., 2015) and its published ImageNet weights."""

import math
from pathlib import Path
from typing import Any

import hub
import numpy as np
from command_line import Parser, positive, short_errors
from PIL import Image, ImageOps
from tqdm import tqdm

import nabla_lite as nb
from nabla_lite import nn
from nabla_lite.nn import functional

WIDTH = 64  # channels in the first layer. Each later one has twice as many.


class Block(nn.Module):
    """Two convolutions, whose result is added to their input."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Identity()
        if stride != 1:  # the input has to take the result's shape
            self.downsample = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))

    def forward(self, x: nb.Tensor) -> nb.Tensor:
        hidden = functional.relu(self.bn1(self.conv1(x)))
        return functional.relu(self.bn2(self.conv2(hidden)) + self.downsample(x))


class ResNet18(nn.Module):
    """The layers have the names that the published weights use."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, WIDTH, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(WIDTH)
        self.layer1 = nn.Sequential(Block(WIDTH, WIDTH), Block(WIDTH, WIDTH))
        self.layer2 = nn.Sequential(Block(WIDTH, 2 * WIDTH, stride=2), Block(2 * WIDTH, 2 * WIDTH))
        self.layer3 = nn.Sequential(Block(2 * WIDTH, 4 * WIDTH, stride=2), Block(4 * WIDTH, 4 * WIDTH))
        self.layer4 = nn.Sequential(Block(4 * WIDTH, 8 * WIDTH, stride=2), Block(8 * WIDTH, 8 * WIDTH))
        self.fc = nn.Linear(8 * WIDTH, classes)

    @nb.jit
    def forward(self, images: nb.Tensor) -> nb.Tensor:
        x = functional.max_pool2d(functional.relu(self.bn1(self.conv1(images))), 3, stride=2, padding=1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(x.mean((2, 3)))


def load_model(source: str) -> tuple[ResNet18, dict[str, Any]]:
    """The network, and the settings that its pictures were prepared with."""
    config = hub.read_config(source)
    if config.get("architecture") != "resnet18":
        raise ValueError(f"{source} is not a resnet18 in timm's layout, which is all that this example runs")
    model = ResNet18(config["num_classes"])
    hub.load_weights(model, hub.read_weights(source), source)
    return model.eval().requires_grad_(False), config["pretrained_cfg"]


def load_class_names(source: str, count: int) -> list[str]:
    names = hub.read_config(source).get("id2label", {})
    if names.keys() != set(map(str, range(count))):
        raise ValueError(f"the model has {count} classes, and {source} names {len(names)}. Give other --class-names")
    return [names[str(index)] for index in range(count)]


def read_picture(path: Path) -> Image.Image:
    """In 8-bit RGB, as a viewer shows it: upright, and on white where it is transparent."""
    try:
        with Image.open(path) as stored:
            picture = ImageOps.exif_transpose(stored)
    except (OSError, Image.DecompressionBombError) as error:
        raise ValueError(f"cannot read {path} as a picture: {error}") from None
    if picture.mode.startswith(("I", "F")):  # deep greys, which `convert` would clip at 255
        greys = np.nan_to_num(np.asarray(picture, np.float64), posinf=0, neginf=0)
        # They have no agreed white: 12-bit cameras write 16-bit files, and floats end at 1 or at 255.
        picture = Image.fromarray(np.interp(greys, [0, greys.max() or 1], [0, 255]).round().astype(np.uint8))
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("RGB")


def prepare(picture: Image.Image, settings: dict[str, Any]) -> np.ndarray:
    """Scale the shorter side, keep the central square, and standardise: shape (3, side, side)."""
    side = settings["input_size"][-1]
    shorter = math.floor(side / settings["crop_pct"])
    scaled = np.array(picture.size) * shorter // min(picture.size)
    corner = np.round((scaled - side) / 2)
    box = np.array([corner, corner + side]) * picture.size / scaled  # the square, in the picture's own pixels
    square = picture.resize((side, side), Image.Resampling[settings["interpolation"].upper()], tuple(box.flat))
    standardised = (np.asarray(square) / 255 - settings["mean"]) / settings["std"]
    return standardised.transpose(2, 0, 1).astype(np.float32)


def main(arguments: list[str] | None = None) -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("pictures", nargs="+", type=Path, metavar="picture", help="in any format that Pillow reads")
    parser.add_argument("--top", type=positive, default=5, help="how many classes to print")
    parser.add_argument("--model", default="timm/resnet18.a1_in1k", help="a folder, or a name on the Hugging Face Hub")
    parser.add_argument(
        "--class-names", default="microsoft/resnet-50", help="the same, for a config.json whose id2label names them"
    )
    parser.add_device()
    options = parser.parse_args(arguments)

    with short_errors():
        model, settings = load_model(options.model)
        names = load_class_names(options.class_names, model.fc.out_features)
    model.to(options.device)
    with short_errors(), tqdm(options.pictures, unit="picture", leave=False) as progress:
        for path in progress:
            logits = model(prepare(read_picture(path), settings)[None])[0]
            chances, classes = nb.topk(nb.softmax(logits, -1), min(options.top, len(names)))
            progress.write(str(path))
            for chance, index in zip(chances.tolist(), classes.tolist(), strict=True):
                progress.write(f"{chance:8.1%}  {names[index]}")


if __name__ == "__main__":
    main()
