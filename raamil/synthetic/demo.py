"""A synthetic cohort of drawn smears, so that the whole job runs on a machine with no data.

Every image has ordinary squamous cells and debris, in a stain that varies by patient. A patient who
is not healthy also has a few abnormal cells, in only some of their images. The drawings are cartoons:
figures on them show that the software works, and nothing else.
"""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from raamil.files import cache_root, write_atomically
from raamil.tables.spreadsheets import csv_bytes

FORMAT = 1
CLASS_SIZES = {"Healthy": 28, "Benign": 11, "OPMD": 21, "OSCC": 15}
IMAGES = 3
MAX_EPOCHS = 12
SIDE = 392

# How atypical a class's abnormal cells are, from 0 (ordinary) to 1. Neighbouring classes overlap.
_ATYPIA = {"Benign": (0.1, 0.5), "OPMD": (0.25, 0.8), "OSCC": (0.55, 1.0)}
_INFLAMED = {"Benign": 0.75, "OPMD": 0.2, "OSCC": 0.2}
_CYTOPLASM = np.array([(140, 195, 205), (232, 160, 175), (165, 190, 220)])
_KERATIN = np.array((238, 130, 70))
_CHROMATIN = np.array((55, 30, 95))


def demo_cohort() -> Path:
    """The cohort's folder in the cache. It is drawn again if any of it is missing."""
    folder = cache_root() / f"demo-v{FORMAT}" / "demo"
    drawn = len(list(folder.glob("images/*/*.png"))) == IMAGES * sum(CLASS_SIZES.values())
    if not (drawn and (folder / "labels.csv").exists()):
        draw_cohort(folder)
    return folder


def draw_cohort(folder: Path) -> None:
    """Write the images, ``telling_cells.csv`` (centres and radii in pixels) and ``labels.csv``."""
    labels = [label for label, size in CLASS_SIZES.items() for _ in range(size)]
    np.random.default_rng(0).shuffle(labels)
    patients = [(f"D{number:03d}", label) for number, label in enumerate(labels, 1)]
    abnormal = []
    for number, (name, label) in enumerate(patients):
        rng = np.random.default_rng([1, number])
        stain = rng.normal(1, 0.035, 3)
        atypia = rng.uniform(*_ATYPIA.get(label, (0, 0)))
        marked = rng.choice(IMAGES, rng.integers(1, IMAGES), replace=False) if label in _ATYPIA else ()
        inflamed = rng.uniform() < _INFLAMED.get(label, 0)
        for index in range(IMAGES):
            field = Field(rng)
            cells = field.fill(int(rng.integers(2, 4)) if index in marked else 0, atypia, inflamed)
            write_atomically(folder / "images" / name / f"{index}.png", field.photograph(stain))
            abnormal += [(name, f"{index}.png", *np.round(cell, 1)) for cell in cells]
    write_atomically(folder / "telling_cells.csv", csv_bytes(["patient_id", "image", "x", "y", "radius"], abnormal))
    write_atomically(folder / "labels.csv", csv_bytes(["patient_id", "label"], patients))


class Field:
    """One field of view, drawn at twice its size so that edges come out smooth."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.image = Image.new("RGB", (2 * SIDE, 2 * SIDE), (238, 236, 238))
        self.pen = ImageDraw.Draw(self.image, "RGBA")

    def fill(self, abnormal: int, atypia: float, inflamed: bool) -> list[tuple[float, ...]]:
        """Draw the cells and the debris, and return each abnormal cell's centre and radius."""
        rng = self.rng
        spots = (np.indices((4, 4)).reshape(2, -1).T + rng.uniform(0.3, 0.7, (16, 2))) * SIDE / 4
        spots = rng.permutation(spots)[: rng.integers(8, 13)]
        for spot in rng.uniform(0, SIDE, (rng.integers(5, 25), 2)):
            self._blob(spot, rng.uniform(1, 4), rng.uniform(90, 190) * np.array((1, 0.92, 0.9)), 170, 0.35, 7)
        for spot in spots[abnormal:]:
            self._cell(spot, rng.uniform(0, 0.2), inflamed=False)
        return [(*spot, self._cell(spot, atypia + rng.normal(0, 0.04), inflamed)) for spot in spots[:abnormal]]

    def _cell(self, centre: np.ndarray, atypia: float, inflamed: bool) -> float:
        rng = self.rng
        radius = rng.uniform(38, 48) * (1 - 0.25 * atypia)
        nucleus = 4.5 + 17 * atypia
        keratin = np.clip(2.5 * atypia - 1.4, 0, 1)
        colour = (1 - keratin) * rng.choice(_CYTOPLASM) + keratin * _KERATIN + rng.normal(0, 8, 3)
        self._blob(centre, radius, colour, int(130 + 90 * atypia), 0.1, int(rng.integers(6, 10)))
        centre = centre + rng.normal(0, 2.5, 2)
        if inflamed:  # A halo round the nucleus, and neutrophils on the cell.
            self._blob(centre, nucleus + 6, np.full(3, 245), 200, 0.04, 16)
            for angle in rng.uniform(0, 2 * np.pi, rng.integers(3, 8)):
                place = centre + rng.uniform(0.55, 0.9) * radius * np.array((np.cos(angle), np.sin(angle)))
                for lobe in rng.normal(0, 2, (3, 2)):
                    self._blob(place + lobe, 2.2, _CHROMATIN + 25, 230, 0.1, 8)
        self._blob(centre, nucleus, _CHROMATIN + 55 * (1 - atypia), 235, 0.03 + 0.15 * atypia**2, 14)
        for clump in rng.normal(0, nucleus / 2.8, (int(22 * max(atypia, 0) ** 2), 2)):
            self._blob(centre + clump, 1.8, _CHROMATIN - 30, 220, 0.2, 6)
        return radius

    def _blob(
        self, centre: np.ndarray, radius: float, colour: np.ndarray, alpha: int, rough: float, corners: int
    ) -> None:
        angles = (np.arange(corners) + self.rng.uniform(-0.3, 0.3, corners) + self.rng.uniform()) * 2 * np.pi / corners
        radii = radius * self.rng.normal(1, rough, corners)
        outline = 2 * (centre + radii[:, None] * np.stack([np.cos(angles), np.sin(angles)], axis=1))
        fill, edge = (tuple(int(value) for value in np.clip(colour * shade, 0, 255)) for shade in (1, 0.8))
        self.pen.polygon(outline.ravel().tolist(), fill=(*fill, alpha), outline=(*edge, alpha))

    def photograph(self, stain: np.ndarray) -> bytes:
        blurred = self.image.reduce(2).filter(ImageFilter.GaussianBlur(self.rng.uniform(0.4, 0.9)))
        pixels = np.asarray(blurred) * stain + self.rng.normal(0, 1.5, (SIDE, SIDE, 1))
        buffer = io.BytesIO()
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(buffer, "PNG", compress_level=1)
        return buffer.getvalue()
