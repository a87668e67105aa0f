"""The time to an event. A model's output is a risk: the log of the patient's hazard, relative to a typical one's.

A label is the time, with a + after it if the patient was censored then, as R prints it.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from raamil.errors import InputError, listed
from raamil.outcomes.assessment import Assessment
from raamil.outcomes.one_number import REFUSED, OneNumber, PatientLoss, numbers_in
from raamil.outcomes.table import Columns
from raamil.stats import survival
from raamil.stats.intervals import Estimate
from raamil.tables.values import class_key, words_in

FEWEST_EVENTS = 10
"""In development: two for each fold."""
_DATE = re.compile(r"\d{1,4}([-/.])\w{1,9}\1\d{1,4}\b.*|(19|20)\d\d[01]\d[0-3]\d")
_SERIAL = re.compile(r"[2-5]\d{4}(\.0)?")
"""How a spreadsheet holds a date."""
_MOST_RISK = 20


@dataclass(frozen=True)
class RiskScale:
    """A Cox model of the development patients' out-of-fold risks."""

    cut: float
    """Their median. A higher risk is in the high group."""
    slope: float
    horizons: tuple[float, ...]
    hazards: tuple[float, ...]
    """The cumulative hazard at each horizon, for a risk at the cut."""

    def columns(self, classes: Sequence[str], outputs: np.ndarray) -> dict[str, list[Any]]:
        relative = np.exp((self.slope * (outputs[:, 0] - self.cut)).clip(-_MOST_RISK, _MOST_RISK))
        columns = {"risk_group": np.where(outputs[:, 0] > self.cut, "high", "low").tolist()}
        for time, hazard in zip(self.horizons, self.hazards, strict=True):
            columns[f"survival_{time:.12g}"] = np.exp(-hazard * relative).tolist()
        return columns


class SurvivalAssessment(Assessment):
    @cached_property
    def high(self) -> np.ndarray:
        """Who is in the high-risk group."""
        return np.array(self.table.extras["risk_group"]) == "high"

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        return {"hazard_ratio": survival.hazard_ratio(self.table.truth, self.high)}

    @cached_property
    def log_rank_p(self) -> float:
        return survival.log_rank_p(self.table.truth, self.high)

    @property
    def metrics(self) -> dict[str, float]:
        return super().metrics | ({} if np.isnan(self.log_rank_p) else {"log_rank_p": self.log_rank_p})

    @property
    def risk_groups(self) -> dict[str, np.ndarray]:
        """Who is in each, of those that have anyone."""
        return {name: who for name, who in {"low": ~self.high, "high": self.high}.items() if who.any()}

    def at_horizons(self) -> list[tuple[float, str, float, Estimate]]:
        """For each horizon and risk group: the mean predicted survival, and the observed one."""
        rows = []
        for name in (name for name in self.table.extras if name.startswith("survival_")):
            time = float(name.removeprefix("survival_"))
            predicted = np.array(self.table.extras[name], float)
            for group, who in self.risk_groups.items():
                observed = survival.kaplan_meier(self.table.truth[who], np.array([time]))
                rows.append((time, group, float(predicted[who].mean()), Estimate(*observed[:, 0].tolist())))
        return rows


@dataclass(frozen=True)
class Survival(OneNumber):
    time: str
    status: str
    """The names of the two columns."""
    event: str
    """The status that means that the event happened."""
    kind: Literal["survival"] = "survival"

    objectives = (survival.Concordance(),)
    assessment = SurvivalAssessment
    regression = "hazard regression"
    constant = ("constant prediction", "the same risk")
    refuses = REFUSED
    output_names = ("risk",)

    @property
    def read_from(self) -> tuple[str, ...]:
        return (self.time, self.status)

    def labels_from(self, cells: Sequence[Mapping[str, str]]) -> dict[str, str]:
        time_cells, statuses = cells
        is_named_date = "date" in words_in(self.time)
        if any(_DATE.fullmatch(text) or (is_named_date and _SERIAL.fullmatch(text)) for text in time_cells.values()):
            raise InputError(
                f'the column "{self.time}" holds dates. Add a column with the time from the diagnosis to the event '
                "or the last contact, such as in days, and name that one."
            )
        times = numbers_in(self.time, time_cells)
        if negative := [f"{time:g} ({patient})" for patient, time in times.items() if time < 0]:
            raise InputError(
                f'the column "{self.time}" has the negative times {listed(negative)}. Correct them, or empty those '
                "cells to leave the patients out."
            )
        censored = self._censored_status({status for status in statuses.values() if status})
        return {
            patient: _label(time, statuses[patient] != censored) for patient, time in times.items() if statuses[patient]
        }

    def _censored_status(self, statuses: set[str]) -> str | None:
        others = [status for status in statuses if class_key(status) != class_key(self.event)]
        found = listed(f'"{status}"' for status in sorted(statuses)) or "only blanks"
        if len(others) == len(statuses):
            raise InputError(
                f'the column "{self.status}" never has the value "{self.event}". It has {found}. '
                f"After {self.status}=, give the one that means that the event happened."
            )
        if len(others) > 1:
            raise InputError(
                f'the column "{self.status}" has {found}, so it is not clear who was censored. Add a column with one '
                "value for the event and one for censoring, and leave it empty where neither is known."
            )
        return others[0] if others else None

    def describe(self, labels: Sequence[str]) -> str:
        truth = self.truth_of(labels)
        events = int(truth[:, 1].sum())
        median = survival.median_follow_up(truth)
        follow_up = "not reached, since few were censored" if np.isnan(median) else f"{median:g} (reverse Kaplan-Meier)"
        counts = f"Events ({self.status} is {self.event}): {events}. Censored: {len(truth) - events}."
        return f"{counts} Median follow-up: {follow_up}"

    def settled(self, development: Sequence[str]) -> Self:
        if (events := self.groups(development).count("event")) < FEWEST_EVENTS:
            raise InputError(
                f"Only {events} development patients have the event {self.status}={self.event}, and five folds need "
                f"{FEWEST_EVENTS}. Add patients, or choose an event that is more common, such as progression."
            )
        return self

    def require_horizons(self, development: Sequence[str], horizons: Sequence[float]) -> None:
        longest = self.truth_of(development)[:, 0].max()
        if late := [f"{time:g}" for time in horizons if time > longest]:
            raise InputError(
                f"--horizons {' '.join(late)} is past the development patients' longest follow-up, {longest:g}. "
                f'Give earlier times, in the unit of the column "{self.time}".'
            )

    def groups(self, labels: Sequence[str]) -> list[str]:
        return ["censored" if label.endswith("+") else "event" for label in labels]

    def truth_of(self, labels: Sequence[str]) -> np.ndarray:
        return np.array([(float(label.rstrip("+")), not label.endswith("+")) for label in labels]).reshape(-1, 2)

    def strata(self, truth: np.ndarray) -> np.ndarray:
        return np.unique(truth[:, 1], return_inverse=True)[1]

    def patient_loss(self, truth: np.ndarray) -> PatientLoss:
        """The proportional-hazards likelihood, with the baseline hazard fixed by the training patients.

        Cox's own partial likelihood compares patients with each other, and a training step holds only one.
        """
        times, hazards = survival.cumulative_hazard(truth, np.ones(len(truth)))

        def likelihood(risks: np.ndarray, patients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            baseline = hazards[times.searchsorted(patients[..., 0], side="right")]
            expected = baseline * np.exp(np.minimum(risks, _MOST_RISK))
            return expected - patients[..., 1] * risks, expected - patients[..., 1]

        return likelihood

    def losses(self, truth: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """As half the deviance, which is never negative, so that scales can be compared by a ratio."""
        baseline = super().losses(truth, np.zeros_like(outputs))
        return super().losses(truth, outputs) - truth[:, 1] * (1 + np.log(np.maximum(baseline, 1e-12)))

    def outputs(self, logits: np.ndarray) -> np.ndarray:
        return logits.astype(float)

    def logits(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def calibrate(self, truth: np.ndarray, out_of_fold: np.ndarray, horizons: Sequence[float]) -> RiskScale:
        """A model with no skill gives everyone the average survival, and never the reverse of its risks."""
        cut = float(np.median(out_of_fold))
        risks = out_of_fold[:, 0] - cut
        slope = max(float(survival.cox(truth, risks)[0]), 0.0)
        times, hazards = survival.cumulative_hazard(truth, np.exp((slope * risks).clip(-_MOST_RISK, _MOST_RISK)))
        at_horizons = hazards[times.searchsorted(horizons, side="right")]
        return RiskScale(cut, slope, tuple(horizons), tuple(at_horizons.tolist()))

    def truth_columns(self, labels: Sequence[str]) -> Columns:
        times = [label.rstrip("+") for label in labels]
        return {"time": times, "event": [label and int(not label.endswith("+")) for label in labels]}

    def labels_in(self, columns: Columns) -> Sequence[str]:
        pairs = zip(columns["time"], columns["event"], strict=True)
        return [time and _label(float(time), event == "1") for time, event in pairs]


def _label(time: float, is_event: bool) -> str:
    return f"{time:.12g}" if is_event else f"{time:.12g}+"
