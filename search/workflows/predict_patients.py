"""Predicting for a folder of patients, within the hold-out's rules."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from mlflow.exceptions import MlflowException
from mlflow.models import Model

from raamil.cohort.audit import inspected
from raamil.cohort.layouts import list_patients
from raamil.cohort.patients import Patient
from raamil.devices import choose_device
from raamil.ensemble import Ensemble, Prediction
from raamil.errors import InputError, listed
from raamil.features.foreign import ForeignEncoder
from raamil.features.tiles import SourceFile
from raamil.features.tokeniser import Tokeniser
from raamil.files import write_atomically
from raamil.images.heatmaps import write_heatmaps
from raamil.tables.predictions import PredictionTable
from search import console
from search.command_text import command
from search.holdout.patients import outside_closed_holdouts
from search.holdout.record import Record
from search.reporting.review import Case, illustrate, review_page
from search.stores.locations import Location, file_name
from search.stores.tracking import Tracker
from search.study.options import PredictOptions


def predict_patients(location: Location, options: PredictOptions) -> tuple[PredictionTable, list[str]]:
    """A row for each patient who can be predicted, and why the others cannot."""
    source = options.required_source()
    _check_paths(source.data, options)
    record = Record.read(Tracker(location)) if location.has_store else Record()
    ensemble, metadata = _load(location, options.model, options.device)
    if options.review and ensemble.decisions is None:
        again = command("run", {"study": metadata["study"], "positive": "CLASS", "sensitivity": 0.9})
        raise InputError(
            f"{options.model} is from raamil 0.1, and has no status or calibration for --review to show. "
            f"To register a version that has them, with no training: {again}"
        )
    own = [split for split in record.splits if split.study_id == metadata["study_id"]]
    if metadata["synthetic"]:
        console.warn("This model was trained on synthetic drawings. Its predictions say nothing about real smears.")
    if not own:
        console.warn("The model's study is not in this tracking store, so its own patients cannot be recognised.")

    tokeniser = _tokeniser(ensemble, options)
    source = replace(source, features=isinstance(tokeniser.encoder, ForeignEncoder))
    listing = list_patients(source, ensemble.classes, one_patient=options.one_patient)
    with console.progress("Checking images") as progress:
        cohort = record.recognised(inspected(listing, progress, source.slide_mpp))
    for warning in cohort.warnings:
        console.warn(warning)
    console.say(f"Patients found in {source.data}: {len(cohort.patients)} ({listed(p.id for p in cohort.patients)}).")
    console.say("If that is not how they are grouped, see --one-patient, --id-pattern and --labels.")
    patients = outside_closed_holdouts([p for p in cohort.patients if not p.problems], record, metadata["study_id"])

    errors, done, cases = cohort.errors, list[tuple[Patient, Prediction]](), list[Case]()
    trained_on = {patient.id: own[-1].trains_on(patient.marks) if own else None for patient in patients}
    with console.progress("Predicting for patients") as progress:
        for number, patient in enumerate(patients, 1):
            try:
                result = _predict(ensemble, tokeniser, patient, options.heatmaps)
                if options.review:
                    known = bool(trained_on[patient.id])
                    cases.append(illustrate(patient, result, trained_on=known, patients=len(patients)))
                done.append((patient, result))
            except InputError as error:
                errors.append(f'Patient "{patient.id}": {error}')
            progress(number, len(patients))

    table = _table(ensemble, done, trained_on).in_order(metadata.get("class_order") or ensemble.classes)
    if options.out is not None and (done or not errors):
        write_atomically(options.out, table.to_csv())
        console.say(f"Wrote {len(done)} patients to {options.out}.")
    if options.review:
        closed = [p.id for p in cohort.patients if not p.problems and p.id not in trained_on]
        missing = errors + [f"In a hold-out that is still closed: {', '.join(closed)}."] * bool(closed)
        write_atomically(options.review, review_page(cases, missing, ensemble, metadata))
        console.say(f"Wrote the review page to {options.review}.")
    if trained := sum(bool(trained_on[patient.id]) for patient, _ in done):
        console.warn(f"The model was trained on {trained} of these patients (see trained_on).")
    if flagged := [f"{p.id} ({result.status})" for p, result in done if result.status not in (None, "ok")]:
        console.warn(f"These patients need a person, whatever their prediction (see status): {listed(flagged)}.")
    return table, errors


def _table(
    ensemble: Ensemble, done: list[tuple[Patient, Prediction]], trained_on: dict[str, bool | None]
) -> PredictionTable:
    patients, results = [patient for patient, _ in done], [result for _, result in done]
    extras: dict[str, Sequence[object]] = {
        "agreement": [result.agreement for result in results],
        "images": [len(patient.images) for patient in patients],
        "trained_on": [trained_on[patient.id] for patient in patients],
        **{name: [result.decision_columns[name] for result in results] for name in ensemble.decision_columns},
    }
    probabilities = np.array([list(result.probabilities.values()) for result in results])
    return PredictionTable(
        ensemble.classes, [p.id for p in patients], [p.label for p in patients], probabilities, extras
    )


def _check_paths(data: Path, options: PredictOptions) -> None:
    if not data.exists():
        raise InputError(f"{data} does not exist. Give a patient's folder, a folder of patients, or a cohort.")
    if options.heatmaps is not None and options.heatmaps.resolve().is_relative_to(data.resolve()):
        raise InputError(f"--heatmaps is inside {data}, where maps would pass for images. Give another folder.")
    tables = [*data.glob("[Ll]abels.*"), *([options.labels] if options.labels else [])]
    for flag, file in (("--out", options.out), ("--review", options.review)):
        if file is not None and file.resolve() in [table.resolve() for table in tables]:
            raise InputError(f"{flag} {file} is the label table, which would be lost. Give another name.")
    if options.out and options.review and options.out.resolve() == options.review.resolve():
        raise InputError(f"--out and --review are both {options.out}. Give each a name of its own.")


def _load(location: Location, uri: str, device: str) -> tuple[Ensemble, dict]:
    def read(folder: Path) -> tuple[Ensemble, dict]:
        return Ensemble.load(folder, choose_device(device)), Model.load(folder).metadata or {}

    if Path(uri).is_dir() or ":" not in uri:
        return read(Path(uri))
    if not location.has_store:
        raise InputError(f"There is no {location.database} to find {uri} in. Run this in the study's folder.")
    try:
        with Tracker(location).downloaded(uri) as folder:
            return read(folder)
    except MlflowException as error:
        if error.error_code == "INTERNAL_ERROR" and "Not a proper" not in error.message:
            raise
        raise InputError(f"{uri} was not found ({error.message}). Write it as models:/raamil-STUDY@champion.") from None


def _tokeniser(ensemble: Ensemble, options: PredictOptions) -> Tokeniser:
    """The model's own, with what the options say of these files."""
    own = ensemble.tokeniser
    if options.features and not isinstance(own.encoder, ForeignEncoder):
        raise InputError(f"{options.model} takes images or slides, and not --features. Give those.")
    if options.mpp and own.view.mpp not in (None, options.mpp):
        raise InputError(
            f"{options.model} was trained at {own.view.mpp:g} microns a pixel. Leave --mpp out; "
            "for slides that do not state their own pixel size, give --slide-mpp."
        )
    return own.given(mpp=options.mpp, slide_mpp=options.slide_mpp, max_tiles=options.max_tiles)


def _predict(ensemble: Ensemble, tokeniser: Tokeniser, patient: Patient, heatmaps: Path | None) -> Prediction:
    paths = [file.path for file in patient.images]
    prediction = ensemble.from_bag(tokeniser.bag([SourceFile.at(path) for path in paths]))
    if heatmaps is not None:
        blended = ensemble.settings.linear_weight > 0
        write_heatmaps(heatmaps / file_name(patient.id), paths, prediction.maps, blended=blended)
    return prediction
