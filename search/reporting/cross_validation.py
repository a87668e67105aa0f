"""What a nested cross-validation found: its folds' predictions, pooled."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from raamil import formats
from raamil.errors import InputError
from raamil.outcomes.assessment import Assessment, assessed
from raamil.outcomes.table import PredictionTable
from raamil.stats.operating_point import OperatingPoint
from raamil.tables.spreadsheets import csv_bytes
from search.figures.style import figure_style
from search.holdout.look_runs import StoredLook, read_look
from search.holdout.record import Look, Record
from search.models.cv_summary import Summary
from search.models.registry import Champion, VersionRules
from search.reporting.exhibits import Exhibits, MeanAndSD
from search.reporting.page import render_report
from search.reporting.rendering import plain_text
from search.reporting.study_results import LookResult, StudyResults
from search.stores.locations import Location
from search.stores.sqlite_stores import OWN_EXPERIMENT
from search.stores.tracking import Tracker
from search.study.choices import DecisionOptions
from search.study.stored import CROSS_VALIDATION, StoredStudy, find_experiment, outer_studies

SUMMARY = "summary.json"
"""In each outer fold's run."""


class CrossValidationResults:
    """A patient whom several folds test counts once in the pooled figures, by the first of them."""

    def __init__(self, studies: Sequence[StoredStudy], look: Look, run_keywords: Mapping[str, Any]) -> None:
        self.studies = studies
        self.run_keywords = run_keywords
        self.look = look
        self._choices = DecisionOptions.of(studies[0])
        found = (read_look(study, replace(look, level="holdout")) for study in studies)
        self._looks = [each for each in found if each]
        target = self._choices.target
        self._point = OperatingPoint(target, np.nan, 0) if target else None  # Each fold has a threshold of its own.

    @cached_property
    def folds(self) -> list[Assessment]:
        return [assessed(each.table, self._choices.class_order, self._point) for each in self._looks]

    @cached_property
    def predictions(self) -> PredictionTable:
        """A row for each scoring of a patient."""
        return _joined([fold.table for fold in self.folds])

    @cached_property
    def pooled(self) -> LookResult:
        firsts = np.unique(self.predictions.ids, return_index=True)[1].tolist()
        first = self._looks[0]
        common = self._champion.summary.baselines
        baselines = {name: _joined([each.baselines[name] for each in self._looks]).rows(firsts) for name in common}
        table = _joined([each.table for each in self._looks]).rows(firsts)
        stored = StoredLook(self.look, first.run, table, baselines, first.details | {"examples": []})
        return LookResult(self.studies[0], self._champion, stored, self._champion.rules)

    @cached_property
    def over_folds(self) -> dict[str, MeanAndSD]:
        """By metric, over the folds in which it is defined."""
        values = {key: np.array([fold.overall[key].value for fold in self.folds]) for key in self.pooled.overall}
        return {key: MeanAndSD.of(each[~np.isnan(each)]) for key, each in values.items()}

    @property
    def metrics(self) -> dict[str, float]:
        metrics = {f"pooled_{name}": value for name, value in self.pooled.assessment.metrics.items()}
        for key, figure in self.over_folds.items():
            metrics |= {f"mean_{key}": figure.mean, f"sd_{key}": figure.std}
        return metrics

    @property
    def fold_rows(self) -> list[dict[str, Any]]:
        return [
            {
                "outer_fold": number,
                "trained_on": len(study.plan.development),
                "tested": len(fold.table.ids),
                **{key: figure.value for key, figure in (fold.overall | fold.estimates).items()},
            }
            for number, (study, fold) in enumerate(zip(self.studies, self.folds, strict=True))
        ]

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(str(warning) for study in self.studies for warning in study.plan.warnings))

    def text(self, template: str, **values: str) -> str:
        environment = plain_text(self.studies[0].plan.outcome)
        return environment.get_template(template).render(nested=self, results=self._as_a_study, **values).strip()

    @figure_style()
    def files(self) -> dict[str, bytes]:
        exhibits = Exhibits(self.studies[0].plan.synthetic)
        page = render_report("cross_validation.html", self._as_a_study, exhibits, nested=self)
        rows = self.fold_rows
        bundle = exhibits.bundle() | {"methods.md": f"{self.text('cross_validation.md')}\n".encode()}
        return {
            "predictions.csv": self.predictions.to_csv(),
            "folds.csv": csv_bytes(list(rows[0]), [list(row.values()) for row in rows]),
            "report.html": page,
            **{f"bundle/{name}": content for name, content in bundle.items()},
        }

    @cached_property
    def _champion(self) -> Champion:
        """The first fold's model stands for all in words, with the baselines that all have. None is registered."""
        study = self.studies[0]
        summary = formats.load("summary", Summary, study.tracker.get(study.run, SUMMARY), "The cross-validation")
        winner, *others = summary.rows
        common = [row for row in others if all(row.model in each.baselines for each in self._looks)]
        summary = replace(summary, rows=[winner, *common])
        return Champion(0, summary, "", VersionRules(None, self._point, self._choices.class_order))

    @cached_property
    def _as_a_study(self) -> StudyResults:
        return StudyResults(self.studies[0], self._champion, self._choices, Record(), [], self.pooled, [], [], [])


def stored_cross_validation(location: Location, name: str) -> CrossValidationResults | None:
    """``None`` if none has this name."""
    if not location.has_store:
        return None
    tracker = Tracker(location)
    looks = (look for look in Record.read(tracker).looks if (look.study, look.level) == (name, CROSS_VALIDATION))
    experiment = find_experiment(tracker, name)
    look = next((look for look in looks if experiment and look.study_id == experiment.tags[OWN_EXPERIMENT]), None)
    if look is None or experiment is None:
        return None
    if not look.figures:
        raise InputError(f'The cross-validation "{name}" is not finished. Repeat its command first.')
    return CrossValidationResults(outer_studies(tracker, experiment), look, {})


def _joined(tables: Sequence[PredictionTable]) -> PredictionTable:
    extras = {name: [cell for table in tables for cell in table.extras[name]] for name in tables[0].extras}
    return PredictionTable(
        tables[0].outcome,
        [name for table in tables for name in table.ids],
        [label for table in tables for label in table.labels],
        np.vstack([table.outputs for table in tables]),
        {"outer_fold": [number for number, table in enumerate(tables) for _ in table.ids], **extras},
    )
