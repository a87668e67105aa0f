"""A look as an MLflow run: what is written there, and how the report reads it back."""

import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
from mlflow.entities import Run
from pydantic import TypeAdapter

from raamil import formats
from raamil.cohort.patients import Patient
from raamil.ensemble import Ensemble, Prediction
from raamil.heatmaps import drawn
from raamil.images.evidence import relative, scale_top, stacked
from raamil.members import SEARCHED
from raamil.outcomes.assessment import assessed
from raamil.outcomes.outcome import Outcome
from raamil.outcomes.table import Columns, PredictionTable
from raamil.stats.pointing import Aims, PointingTables, pointing_of
from search.figures.result_figures import look_plots
from search.holdout.record import Look
from search.models.registry import VersionRules
from search.study.stored import StoredStudy

IMAGES_SHOWN = 3
_ID = "raamil.look_id"


@dataclass(frozen=True)
class Scored:
    patient: Patient
    prediction: Prediction
    baselines: Mapping[str, np.ndarray]
    aims: Aims


@dataclass(frozen=True)
class StoredLook:
    look: Look
    run: Run
    table: PredictionTable
    baselines: dict[str, PredictionTable]
    details: dict[str, Any]
    """``look.json``: the attention examples, and notes on an external cohort."""

    @property
    def pointing(self) -> PointingTables:
        """It is empty if none of these patients has an abnormal mark."""
        return TypeAdapter(PointingTables).validate_python(self.details["pointing"])


def find_look_run(study: StoredStudy, look: Look) -> Run | None:
    return next((run for run in study.runs(look.level) if run.data.tags.get(_ID) == look.id), None)


def headline(outcome: Outcome, run: Run) -> dict[str, float]:
    return {metric.key: run.data.metrics.get(f"holdout_{metric.key}", math.nan) for metric in outcome.headline_metrics}


def log_look(
    study: StoredStudy,
    look: Look,
    ensemble: Ensemble,
    rules: VersionRules,
    scored: Sequence[Scored],
    notes: Mapping[str, object],
) -> Run:
    """``scored`` is in the order of the look's own lists."""
    plan, tracker = study.plan, study.tracker
    order = sorted(range(len(scored)), key=lambda index: scored[index].patient.id)
    scored = [scored[index] for index in order]
    patients = [s.patient for s in scored]
    about: Columns = {
        "site": [patient.site for patient in patients],
        "scored_before": [look.scored_before[index] for index in order],
        "trained_on_before": [look.trained_before[index] for index in order],
    }
    predicted = ensemble.table(patients, [one.prediction for one in scored], about)
    assessment = assessed(predicted, rules.class_order, rules.operating_point)
    table = assessment.table

    files = {"predictions.csv": table.to_csv(), **look_plots(plan.outcome, table, plan.synthetic)}
    for name in scored[0].baselines:
        baseline = plan.outcome.table(patients, np.array([one.baselines[name] for one in scored]))
        files[f"baselines/{name}.csv"] = baseline.in_order(rules.class_order).to_csv()
    files["attention/grids.npz"] = _grids(scored)
    mapped = [row for row, one in enumerate(scored) if any(each.frame.box for each in one.prediction.shown)]
    examples = [_example(scored[row], f"attention/{n}", files) for n, row in enumerate(assessment.examples(mapped))]
    details = {"baselines": list(scored[0].baselines), "examples": examples, "habits": {}, "subgroups": {}, **notes}
    details["pointing"] = pointing_of(one.aims for one in scored)
    files["look.json"] = formats.dumps("look", details, default=asdict).encode()

    tags = {_ID: look.id, "look": look.number, "model_version": look.version}
    run = find_look_run(study, look) or study.start(look.level, f"{look.level} look {look.number}", tags)
    tracker.reopen(run)
    tracker.put(run, files)
    names = {f"class.{index}": name for index, name in enumerate(table.classes)}
    params = {"model_version": look.version, "trial": look.trial, "patients": len(scored)}
    metrics = {f"holdout_{name}": value for name, value in assessment.metrics.items()}
    tracker.log(run, params=params, tags=names, metrics=metrics)
    tracker.finish(run)
    return tracker.client.get_run(run.info.run_id)


def read_look(study: StoredStudy, look: Look) -> StoredLook | None:
    """``None`` if the look is unfinished, or its run was deleted for good."""
    run = find_look_run(study, look)
    if run is None or run.info.status != "FINISHED":
        return None
    details = formats.loads("look", study.tracker.get(run, "look.json"), f"Look {look.number}")

    def table(name: str) -> PredictionTable:
        return PredictionTable.from_csv(study.plan.outcome, study.tracker.get(run, name))

    baselines = {name: table(f"baselines/{name}.csv") for name in details["baselines"]}
    return StoredLook(look, run, table("predictions.csv"), baselines, details)


def _grids(scored: Sequence[Scored]) -> bytes:
    """As ``np.savez_compressed`` writes them, but with one patient's in memory at a time."""
    content = io.BytesIO()
    with ZipFile(content, "w", ZIP_DEFLATED) as archive:
        for number, one in enumerate(scored):
            with archive.open(f"arr_{number}.npy", "w", force_zip64=True) as file:
                np.save(file, stacked(one.prediction.evidence[SEARCHED]))
    return content.getvalue()


def _example(scored: Scored, stem: str, files: dict[str, bytes]) -> dict[str, Any]:
    """Describe a patient's images with most evidence, and add their thumbnails to ``files``."""
    heats, images = relative(scored.prediction.shown), []
    placed = [index for index, heat in enumerate(heats) if heat.frame.box is not None]
    for index in sorted(placed, key=lambda index: -heats[index].peak)[:IMAGES_SHOWN]:
        buffer, name = io.BytesIO(), f"{stem}-{index}.jpg"
        picture, heat = drawn(scored.patient.sources[index], heats[index], 320)
        picture.save(buffer, "JPEG", quality=88, comment=b"")
        files[name] = buffer.getvalue()
        images.append({"thumbnail": name, "heat": heat.astype(float).round(3).tolist()})
    return {
        "patient": scored.patient.id,
        "label": scored.patient.label,
        "prediction": scored.prediction.columns.get("prediction"),
        "status": scored.prediction.status,
        "probability": float(scored.prediction.output.max()),
        "bag": len(heats),
        "top": scale_top(heats),
        "images": images,
    }
