"""The tutorial's drawn smears: one abnormal cell among a patient's twenty, some marks, ages and follow-up."""

import io
from collections.abc import Iterator

import numpy as np
from PIL import Image

from raamil.synthetic.demo import SIDE, Field
from raamil.tables.spreadsheets import csv_bytes

COHORTS = {"smears": ("S", 60), "new-patients": ("N", 6), "other-laboratory": ("L", 20)}
"""The letter that starts each folder's ids, and its number of patients."""
FIELDS = 2
PIXELS = 336
MARKER = "SYNTHETIC"
"""A file in a cohort's folder, by which its studies are marked as synthetic."""
_OTHER_STAIN = (1.0, 0.94, 0.9)


def example_files() -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for number, name in enumerate(COHORTS):
        files.update(_cohort(name, np.random.default_rng([2, number])))
    return files


def _cohort(folder: str, rng: np.random.Generator) -> Iterator[tuple[str, bytes]]:
    letter, patients = COHORTS[folder]
    rows = []
    cells = []
    severities = {}
    for number in range(patients):
        name = f"{letter}{number + 1:03d}"
        ill = number % 2
        stain = rng.normal(1, 0.03, 3) * (_OTHER_STAIN if folder == "other-laboratory" else 1)
        abnormal_field = rng.integers(FIELDS) if ill else None
        for index in range(FIELDS):
            field = Field(rng)
            image = f"field-{index + 1}.png"
            content = io.BytesIO()
            atypia = rng.uniform(0.35, 0.7)
            for x, y, _ in field.fill(int(index == abnormal_field), atypia, inflamed=False):
                severities[name] = atypia
                cells.append((name, image, round(x * PIXELS / SIDE), round(y * PIXELS / SIDE), "Dysplastic"))
            Image.open(io.BytesIO(field.photograph(stain))).resize((PIXELS, PIXELS)).save(content, "PNG")
            yield f"{folder}/images/{name}/{image}", content.getvalue()
        diagnosis = "" if folder == "new-patients" else ("Healthy", "Dysplasia")[ill]
        rows.append((name, diagnosis, round(rng.normal(50 + 8 * ill, 11))))
    yield f"{folder}/labels.csv", csv_bytes(["patient_id", "label", "age"], rows)
    yield f"{folder}/{MARKER}", b"These smears are drawn. While this file is here, their studies say so.\n"
    if folder == "smears":
        yield "cells.csv", csv_bytes(["patient_id", "image", "x", "y", "cell_label"], cells)
        follow_up = [(name, *_follow_up(severities.get(name, 0), rng), age) for name, _, age in rows]
        yield "follow-up.csv", csv_bytes(["patient_id", "months", "status", "ki67", "age"], follow_up)


def _follow_up(atypia: float, rng: np.random.Generator) -> tuple[int, str, float]:
    """The more atypical a patient's worst cell, the sooner they progress, and the higher their marker."""
    progression = rng.exponential(120 * np.exp(-5 * atypia))
    last_visit = rng.uniform(24, 72)
    status = "Progressed" if progression < last_visit else "Stable"
    return round(min(progression, last_visit)), status, round((5 + 50 * atypia) * rng.lognormal(0, 0.2), 1)
