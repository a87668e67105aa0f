"""Patients' predictions, and their form as ``predictions.csv``."""

import csv
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from raamil.tables.spreadsheets import csv_bytes, unescape

if TYPE_CHECKING:
    from raamil.outcomes.outcome import Outcome

Columns = Mapping[str, Sequence[Any]]


@dataclass(frozen=True)
class PredictionTable:
    outcome: "Outcome"
    ids: Sequence[str]
    labels: Sequence[str]
    """The truth, or an empty text where it is not known."""
    outputs: np.ndarray
    """(patients, width)."""
    extras: Columns = field(default_factory=dict)
    """Further columns. They read back as text."""

    @cached_property
    def truth(self) -> np.ndarray:
        return self.outcome.truth_of(self.labels)

    @property
    def classes(self) -> Sequence[str]:
        return self.outcome.names

    def in_order(self, classes: Sequence[str]) -> "PredictionTable":
        """The same table, with its classes' columns in another order. With none given, it stays as it is."""
        if not classes:
            return self
        calibrated = (f"calibrated_{name}" for name in classes)
        names = [next(calibrated) if name.startswith("calibrated_") else name for name in self.extras]
        outputs = self.outputs[:, [self.classes.index(name) for name in classes]]
        outcome = replace(self.outcome, names=tuple(classes))  # type: ignore[type-var]
        return replace(self, outcome=outcome, outputs=outputs, extras={name: self.extras[name] for name in names})

    def rows(self, chosen: Sequence[int]) -> "PredictionTable":
        def taken(column: Sequence[Any]) -> list[Any]:
            return [column[row] for row in chosen]

        extras = {name: taken(column) for name, column in self.extras.items()}
        return PredictionTable(self.outcome, taken(self.ids), taken(self.labels), self.outputs[list(chosen)], extras)

    def to_csv(self) -> bytes:
        columns = {
            "patient_id": self.ids,
            **self.outcome.truth_columns(self.labels),
            **self.outcome.output_columns(self.outputs),
            **self.extras,
        }
        return csv_bytes(list(columns), zip(*columns.values(), strict=True))

    @classmethod
    def from_csv(cls, outcome: "Outcome", content: bytes) -> "PredictionTable":
        header, *rows = csv.reader(io.StringIO(content.decode(), newline=""))
        columns = {name: [unescape(row[index]) for row in rows] for index, name in enumerate(header)}
        outputs = np.array([columns[name] for name in outcome.output_names], float).T
        labels = outcome.labels_in(columns)
        usual = {"patient_id", *outcome.truth_columns([]), *outcome.output_columns(outputs[:0])}
        extras = {name: column for name, column in columns.items() if name not in usual}
        return cls(outcome, columns["patient_id"], labels, outputs, extras)
