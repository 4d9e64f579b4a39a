"""Draws the sample inputs beside this file: python models/samples/draw.py"""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

FOLDER = Path(__file__).parent
ZOOM = 8  # Everything is drawn this much larger and then averaged down, for smooth edges.

# Each digit is a chain of cubic Bezier curves, in pixels of the 28x28 picture.
DIGITS = {
    2: [
        [(8.5, 9.5), (10, 4), (19, 4), (18, 10.5)],
        [(18, 10.5), (17.5, 15), (12, 19), (7.5, 21.5)],
        [(7.5, 21.5), (12, 20), (17, 22), (21.5, 20.5)],
    ],
    3: [
        [(9, 7.5), (14, 3), (23, 7), (13, 13)],
        [(13, 13), (24, 13.5), (18, 26), (8, 20.5)],
    ],
    7: [
        [(7.5, 6.5), (11, 5.5), (16, 6.5), (20.5, 5.5)],
        [(20.5, 5.5), (17.5, 11), (14.5, 16), (12.5, 22.5)],
    ],
}


class Canvas:
    """Shapes in the coordinates of the finished picture."""

    def __init__(self, ground: Image.Image) -> None:
        self.image = ground.resize((ground.width * ZOOM, ground.height * ZOOM))
        self.draw = ImageDraw.Draw(self.image)

    def polygon(self, points: np.ndarray | list, fill: str) -> None:
        self.draw.polygon((np.array(points) * ZOOM).ravel().tolist(), fill)

    def box(self, left: float, top: float, right: float, bottom: float, fill: str) -> None:
        self.polygon([(left, top), (right, top), (right, bottom), (left, bottom)], fill)

    def disc(self, x: float, y: float, radius: float, fill: str) -> None:
        self.draw.circle((x * ZOOM, y * ZOOM), radius * ZOOM, fill)

    def stroke(self, controls: list, radius: float, fill: str) -> None:
        t = np.linspace(0, 1, 200)[:, None]
        basis = np.hstack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
        for x, y in basis @ controls:
            self.disc(x, y, radius, fill)

    def finished(self) -> Image.Image:
        return self.image.reduce(ZOOM)


def digit(curves: list) -> Image.Image:
    canvas = Canvas(Image.new("L", (28, 28)))
    for curve in curves:
        canvas.stroke(curve, 1.25, "white")
    return canvas.finished()


def sky() -> Image.Image:
    down = np.linspace(0, 1.4, 96).clip(0, 1)[:, None, None]
    column = (1 - down) * [92, 160, 222] + down * [255, 224, 178]
    return Image.fromarray(column.astype(np.uint8).repeat(128, axis=1))


def draw_distance(canvas: Canvas) -> None:
    canvas.disc(98, 26, 9, "#fff3c4")
    for x, y, radius in [(19, 18, 4), (25, 15, 6), (32, 17, 5), (38, 19, 3), (26, 19, 3.5)]:
        canvas.disc(x, y, radius, "#fdfbf7")
    for x, y in [(62, 14), (72, 19)]:
        for side in (-1, 1):
            wing = [(x, y), (x + side, y - 2), (x + 3 * side, y - 2), (x + 4 * side, y - 1)]
            canvas.stroke(wing, 0.4, "#33415c")
    canvas.polygon([(62, 66), (88, 38), (100, 50), (112, 42), (128, 56), (128, 66)], "#93a0c4")
    canvas.polygon([(0, 66), (0, 52), (16, 40), (28, 48), (52, 26), (90, 66)], "#6f7fad")
    canvas.polygon([(52, 26), (62, 36.5), (56, 35), (52, 39), (48, 34.5), (41, 36)], "#f6f7fc")


def draw_lake(canvas: Canvas) -> None:
    canvas.box(0, 66, 128, 96, "#3f86b5")
    for x, y, length in [(92, 69, 14), (108, 75, 11), (70, 72, 9), (104, 88, 15), (82, 91, 10)]:
        canvas.box(x, y, x + length, y + 0.6, "#a9d3e8")
    canvas.polygon([(83, 81), (101, 81), (98, 85), (86, 85)], "#7a3b24")
    canvas.polygon([(92.5, 60), (101, 79.5), (92.5, 79.5)], "#fffaf0")
    canvas.polygon([(91, 63), (91, 79.5), (84, 79.5)], "#f2b134")


def draw_shore(canvas: Canvas) -> None:
    x = np.linspace(0, 76, 60)
    for top, fill in [(68, "#6fae55"), (82, "#4f9445")]:
        ridge = np.stack([x, top + (96 - top) * (x / 76) ** 3], axis=1)
        canvas.polygon([*ridge, (0, 96)], fill)
    canvas.box(25, 66, 44, 79, "#c8452f")
    canvas.box(38, 56, 40.5, 63, "#5a4640")
    canvas.polygon([(22.5, 66.5), (34.5, 56), (46.5, 66.5)], "#3d3440")
    canvas.box(28, 70, 32.5, 79, "#f4ead5")
    canvas.box(36, 69.5, 41, 74, "#ffe08a")
    for trunk, foot in [(7, 78), (16, 84)]:
        canvas.box(trunk - 0.8, foot - 5, trunk + 0.8, foot, "#4a3326")
        for tier in range(3):
            base, spread = foot - 4 - 5 * tier, 6 - 1.3 * tier
            bough = [(trunk - spread, base), (trunk, base - 9), (trunk + spread, base)]
            canvas.polygon(bough, "#1f5c3d")


def lake() -> Image.Image:
    canvas = Canvas(sky())
    draw_distance(canvas)
    draw_lake(canvas)
    draw_shore(canvas)
    return canvas.finished()


if __name__ == "__main__":
    for number, curves in DIGITS.items():
        digit(curves).save(FOLDER / f"digit-{number}.png", optimize=True)
    lake().save(FOLDER / "lake.png", optimize=True)
