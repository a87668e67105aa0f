"""Corrected labels for a look that has been taken. Its predictions and its first result stay as they are."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime

from mlflow.entities import Run

from raamil import formats
from raamil.outcomes.table import PredictionTable
from search.holdout.look_runs import StoredLook
from search.study.stored import StoredStudy

_COUNT = "amendments"


@dataclass(frozen=True)
class Amendment:
    number: int
    date: str
    source: str
    """The name of the file that the corrections came from."""
    labels: Mapping[str, str]
    """By patient, each label that differs from the look's own, earlier amendments' included."""

    def applied(self, table: PredictionTable) -> PredictionTable:
        pairs = zip(table.ids, table.labels, strict=True)
        return replace(table, labels=[self.labels.get(patient, label) for patient, label in pairs])


def latest_amendment(study: StoredStudy, stored: StoredLook) -> Amendment | None:
    """All of a study's looks at its hold-out share their corrections."""
    runs = study.runs("holdout") if stored.look.level != "external" else [stored.run]
    run = max(runs, key=_amendments)
    if not _amendments(run):
        return None
    content = study.tracker.get(run, f"amendments/{_amendments(run)}.json")
    return Amendment(**formats.loads("amendment", content, f"The amendment to look {stored.look.number}"))


def amend(study: StoredStudy, stored: StoredLook, labels: Mapping[str, str], source: str) -> Amendment | None:
    """Record these labels for the look's patients. ``None`` if they are the ones that it has already."""
    table, earlier = stored.table, latest_amendment(study, stored)
    before = dict(earlier.labels) if earlier else {}
    first = dict(zip(table.ids, table.labels, strict=True))
    changed = {
        patient: label for patient, label in (before | dict(labels)).items() if label != first.get(patient, label)
    }
    if changed == before:
        return None
    number = earlier.number + 1 if earlier else 1
    amendment = Amendment(number, datetime.now(UTC).date().isoformat(), source, changed)
    amended = amendment.applied(table)
    overall = study.plan.outcome.assessment(amended).overall
    files = {
        f"amendments/{number}.json": formats.dumps("amendment", asdict(amendment)).encode(),
        f"amendments/{number}.csv": amended.to_csv(),
    }
    metrics = {f"amended_{name}": estimate.value for name, estimate in overall.items() if estimate.defined}
    study.tracker.undelete(stored.run)
    study.tracker.put(stored.run, files)
    study.tracker.log(stored.run, metrics=metrics, tags={_COUNT: number})
    return amendment


def _amendments(run: Run) -> int:
    return int(run.data.tags.get(_COUNT, 0))
