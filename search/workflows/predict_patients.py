"""Predicting for a folder of patients, within the hold-out's rules."""

import itertools
from pathlib import Path

import numpy as np
from mlflow.exceptions import MlflowException
from mlflow.models import Model

from raamil.cohort.audit import inspected
from raamil.cohort.layouts import list_patients
from raamil.cohort.patients import Patient
from raamil.devices import choose_device, one_thread
from raamil.ensemble import Ensemble, Prediction
from raamil.errors import InputError, listed
from raamil.files import write_atomically
from raamil.images.decoding import read_image
from raamil.images.heatmaps import write_heatmaps
from raamil.parallel import Progress, in_threads
from raamil.tables.predictions import PredictionTable
from search import console
from search.holdout.patients import outside_closed_holdouts
from search.holdout.record import Record
from search.stores.locations import Location, file_name
from search.stores.tracking import Tracker
from search.study.options import PredictOptions


def predict_patients(location: Location, options: PredictOptions) -> tuple[PredictionTable, list[str]]:
    """A row for each patient who can be predicted, and why the others cannot."""
    _check_paths(options)
    record = Record.read(Tracker(location)) if location.has_store else Record()
    ensemble, metadata = _load(location, options.model, options.device)
    own = [split for split in record.splits if split.study_id == metadata["study_id"]]
    if metadata["synthetic"]:
        console.warn("This model was trained on synthetic drawings. Its predictions say nothing about real smears.")
    if not own:
        console.warn("The model's study is not in this tracking store, so its own patients cannot be recognised.")

    listing = list_patients(options.required_source(), ensemble.classes, one_patient=options.one_patient)
    with console.progress("Checking images") as progress:
        cohort = inspected(listing, progress)
    for warning in cohort.warnings:
        console.warn(warning)
    console.say(f"Patients found in {options.data}: {len(cohort.patients)} ({listed(p.id for p in cohort.patients)}).")
    console.say("If that is not how they are grouped, see --one-patient, --id-pattern and --labels.")
    patients = outside_closed_holdouts([p for p in cohort.patients if not p.problems], record, metadata["study_id"])

    errors, done = cohort.errors, list[tuple[Patient, Prediction]]()
    count, total = itertools.count(1), sum(len(patient.paths) for patient in patients)
    with console.progress("Predicting from images") as progress:
        for patient in patients:
            try:
                prediction = _predict(ensemble, patient, options.heatmaps, lambda *_: progress(next(count), total))
                done.append((patient, prediction))
            except InputError as error:
                errors.append(f'Patient "{patient.id}": {error}')

    trained = [own[-1].trains_on(patient.marks) if own else None for patient, _ in done]
    table = PredictionTable(
        ensemble.classes,
        [patient.id for patient, _ in done],
        [patient.label for patient, _ in done],
        np.array([list(result.probabilities.values()) for _, result in done]),
        {
            "agreement": [r.agreement for _, r in done],
            "images": [len(p.images) for p, _ in done],
            "trained_on": trained,
        },
    )
    if options.out is not None and (done or not errors):
        write_atomically(options.out, table.to_csv())
        console.say(f"Wrote {len(done)} patients to {options.out}.")
    if any(trained):
        console.warn(f"The model was trained on {sum(map(bool, trained))} of these patients (see trained_on).")
    return table, errors


def _check_paths(options: PredictOptions) -> None:
    if not options.data.exists():
        raise InputError(f"{options.data} does not exist. Give a patient's folder, a folder of patients, or a cohort.")
    if options.heatmaps is not None and options.heatmaps.resolve().is_relative_to(options.data.resolve()):
        raise InputError(f"--heatmaps is inside {options.data}, where maps would pass for images. Give another folder.")
    tables = [*options.data.glob("[Ll]abels.*"), *([options.labels] if options.labels else [])]
    if options.out is not None and options.out.resolve() in [table.resolve() for table in tables]:
        raise InputError(f"--out {options.out} is the label table, which would be lost. Give another name.")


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


def _predict(ensemble: Ensemble, patient: Patient, heatmaps: Path | None, progress: Progress) -> Prediction:
    with one_thread():
        tokens = in_threads(lambda path: ensemble.encoder.encode(read_image(path)), patient.paths, progress)
    prediction = ensemble.from_tokens(tokens)
    if heatmaps is not None:
        write_heatmaps(heatmaps / file_name(patient.id), patient.paths, prediction.attention)
    return prediction
