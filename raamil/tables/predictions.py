"""Patients' class probabilities, and their form as ``predictions.csv``."""

import csv
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from raamil.tables.spreadsheets import csv_bytes, unescape


@dataclass(frozen=True)
class PredictionTable:
    classes: Sequence[str]
    ids: Sequence[str]
    labels: Sequence[str]
    """The truth, or an empty text where it is not known."""
    probabilities: np.ndarray
    extras: Mapping[str, Sequence[object]] = field(default_factory=dict)
    """Further columns. They read back as text."""

    @property
    def truth(self) -> np.ndarray:
        return np.array([self.classes.index(label) for label in self.labels])

    def in_order(self, classes: Sequence[str]) -> "PredictionTable":
        """The same table, with its classes' columns in another order."""
        calibrated = (f"calibrated_{name}" for name in classes)
        names = [next(calibrated) if name.startswith("calibrated_") else name for name in self.extras]
        probabilities = self.probabilities.reshape(-1, len(classes))[:, [self.classes.index(name) for name in classes]]
        return PredictionTable(classes, self.ids, self.labels, probabilities, {n: self.extras[n] for n in names})

    def rows(self, chosen: Sequence[int]) -> "PredictionTable":
        ids, labels = [self.ids[row] for row in chosen], [self.labels[row] for row in chosen]
        extras = {name: [column[row] for row in chosen] for name, column in self.extras.items()}
        return PredictionTable(self.classes, ids, labels, self.probabilities[list(chosen)], extras)

    def to_csv(self) -> bytes:
        header = ["patient_id", "label", "prediction", *(f"p_{name}" for name in self.classes), *self.extras]
        columns = zip(self.ids, self.labels, self.probabilities, *self.extras.values(), strict=True)
        rows = [(name, label, self.classes[p.argmax()], *p.tolist(), *rest) for name, label, p, *rest in columns]
        return csv_bytes(header, rows)

    @classmethod
    def from_csv(cls, content: bytes) -> "PredictionTable":
        header, *rows = csv.reader(io.StringIO(content.decode(), newline=""))
        columns = {name: [unescape(row[index]) for row in rows] for index, name in enumerate(header)}
        classes = [name.removeprefix("p_") for name in header if name.startswith("p_")]
        probabilities = np.array([columns.pop(f"p_{name}") for name in classes], float).T
        del columns["prediction"]
        return cls(classes, columns.pop("patient_id"), columns.pop("label"), probabilities, columns)
