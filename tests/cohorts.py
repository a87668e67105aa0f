"""Small generated cohorts, and a tiny local encoder to go with them."""

import csv
import json
from pathlib import Path

import h5py
import numpy as np
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from raamil.cohort import layouts, stated_split
from raamil.nn.neighbours import grid_index, neighbour_distances
from raamil.outcomes.classes import Classes

# Names that break a careless metric name, formula, page or font.
AWKWARD = ("=1+1", 'OPMD (mild), grade 1 <b>$x$ "q"', "扁平上皮癌")
HELD_OUT = 8
TWO_CLASSES = Classes(("A", "B"))


def picture(seed, kind=0, size=(32, 32)):
    """Noise, with a square whose colour tells the class more often than not."""
    rng = np.random.default_rng(seed)
    pixels = rng.integers(90, 170, (size[1], size[0], 3))
    top, left = rng.integers(0, 3, 2) * 8
    pixels[top : top + 8, left : left + 8, kind % 3 if rng.uniform() < 0.8 else rng.integers(3)] = 255
    return Image.fromarray(pixels.astype(np.uint8))


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return path


def write_table(path, header, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def read_table(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def add_patients(folder, numbers, classes=("A", "B", "C"), images=2):
    """Add patients in the standard layout. A patient's pixels depend on their number alone."""
    table = folder / "labels.csv"
    rows = [list(row.values()) for row in read_table(table)] if table.exists() else []
    for number in numbers:
        kind = number % len(classes)
        for index in range(images):
            save(picture([number, index], kind), folder / "images" / f"pat{number:03d}" / f"{index}.png")
        rows.append([f"pat{number:03d}", classes[kind], ("north", "south")[number // len(classes) % 2]])
    write_table(table, ["patient_id", "label", "site"], rows)
    return folder


def some_of(cohort, names, folder):
    """A folder of just these of a cohort's files or patients' folders."""
    folder.mkdir()
    for name in names:
        (folder / Path(name).name).symlink_to(cohort / name)
    return folder


def tokens(seed, ill=0, centre=0):
    """One file's features: 16 tiles of width 16, around one encoder's ``centre``. The fourth tells the class."""
    values = np.random.default_rng(seed).normal(size=(16, 16)) + np.random.default_rng([9, centre]).normal(0, 2, 16)
    values[:, 3] += 3 * ill
    return values


def write_features(path, values, coords=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file["features"] = values.astype("f4")
        file["coords"] = np.stack(np.divmod(np.arange(len(values)), 4), axis=1) * 224 if coords is None else coords


def feature_cohort(folder, ids, seed=0, place=lambda number: ".", **columns):
    """A file for each id, in the subfolder that ``place`` gives, and a table with any further columns."""
    for number, name in enumerate(ids):
        write_features(folder / place(number) / f"{name}.h5", tokens(1000 * seed + number, number % 2))
    columns = {"patient_id": ids, "label": ["AB"[number % 2] for number in range(len(ids))]} | columns
    write_table(folder / "labels.csv", columns, zip(*columns.values(), strict=True))
    return folder


def _fine_field(seed, ill):
    """Noise. Where the patient is ill it has a chequer of single pixels too, which shrinking averages away."""
    chequer = np.indices((64, 64)).sum(axis=0)[..., None] % 2 * 2 - 1
    pixels = np.random.default_rng(seed).normal((170, 110, 160), 12, (64, 64, 3)) + 30 * ill * chequer
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def fine_cohort(folder, other_holdout=False):
    """Its diagnosis shows only at full detail, and its table fixes the split.

    With ``other_holdout``, its patients have other pixels and the opposite labels.
    """
    rows = []
    for number in range(30 + HELD_OUT):
        held = number < HELD_OUT
        ill = (number + (held and other_holdout)) % 2
        save(_fine_field([number, held and other_holdout], ill), folder / f"images/P{number:02}/0.png")
        rows.append((f"P{number:02}", ("well", "ill")[ill], *(("test", "") if held else ("train", number // 2 % 5))))
    write_table(folder / "labels.csv", ["patient_id", "label", "split", "fold"], rows)
    return folder


def tiny_encoder(folder, depth=1):
    """A shallow ViT with random weights, as a timm folder: 32 px to a grid of 4 x 4 x 16."""
    arguments = {"img_size": 32, "patch_size": 8, "embed_dim": 16, "depth": depth, "num_heads": 2}
    torch.manual_seed(0)
    model = timm.create_model("vit_tiny_patch16_224", num_classes=0, **arguments)
    preprocessing = {"input_size": [3, 32, 32], "mean": [0.5] * 3, "std": [0.25] * 3, "license": "cc0-1.0"}
    config = {"architecture": "vit_tiny_patch16_224", "num_classes": 0, "model_args": arguments}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config | {"pretrained_cfg": preprocessing}))
    save_file(model.state_dict(), folder / "model.safetensors")
    return f"local-dir:{folder}"


def list_cohort(reading):
    """The patients by their layout alone: no file is opened."""
    return layouts.list_cohort(reading).cohort()


def list_patients(reading, classes, **options):
    return layouts.list_cohort(reading, classes, **options).cohort()


def with_stated_split(cohort, folder, *options):
    return stated_split.with_stated_split(cohort.manifest, [folder], *options).cohort()


def token_boxes(bag):
    """(tokens, 4), in each source's own pixels."""
    by_source = bag.places[:, 1:].split(bag.counts)
    return np.vstack([frame.boxes(cells.numpy()) for frame, cells in zip(bag.frames, by_source, strict=True)])


def on_grid(tokens, grid, kernel_size=3):
    """Whole images' tokens as a network takes them."""
    index = grid_index(grid, kernel_size)
    return tokens.float(), neighbour_distances(tokens.float(), index), index
