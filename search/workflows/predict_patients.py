"""Predicting for a folder of patients, within the hold-out's rules."""

import argparse
import itertools
import sys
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
from search.cli.commands import source_of
from search.holdout.record import Record
from search.models.registry import downloaded
from search.stores.locations import file_name, local_database, store_exists
from search.stores.tracking import Tracker
from search.workflows.check_cohort import outside_closed_holdouts


def predict_folder(flags: argparse.Namespace) -> int:
    """Write a row for each patient who can be predicted. The exit code is 2 if any could not."""
    if not flags.data.exists():
        raise InputError(f"{flags.data} does not exist. Give a patient's folder, a folder of patients, or a cohort.")
    if flags.heatmaps is not None and flags.heatmaps.resolve().is_relative_to(flags.data.resolve()):
        raise InputError(f"--heatmaps is inside {flags.data}, where maps would pass for images. Give another folder.")
    tables = [*flags.data.glob("[Ll]abels.*"), *([flags.labels] if flags.labels else [])]
    if flags.out is not None and flags.out.resolve() in [table.resolve() for table in tables]:
        raise InputError(f"--out {flags.out} is the label table, which would be lost. Give another name.")
    record = Record.read(Tracker()) if store_exists() else Record()
    ensemble, metadata = _load(flags.model, flags.device)
    own = [split for split in record.splits if split.study_id == metadata["study_id"]]
    if metadata["synthetic"]:
        console.warn("This model was trained on synthetic drawings. Its predictions say nothing about real smears.")
    if not own:
        console.warn("The model's study is not in this tracking store, so its own patients cannot be recognised.")

    listing = list_patients(source_of(flags), ensemble.classes, one_patient=flags.one_patient)
    with console.progress("Checking images") as progress:
        cohort = inspected(listing, progress)
    for warning in cohort.warnings:
        console.warn(warning)
    console.say(f"Patients found in {flags.data}: {len(cohort.patients)} ({listed(p.id for p in cohort.patients)}).")
    console.say("If that is not how they are grouped, see --one-patient, --id-pattern and --labels.")
    patients = outside_closed_holdouts([p for p in cohort.patients if not p.problems], record, metadata["study_id"])

    errors, done = cohort.errors, list[tuple[Patient, Prediction]]()
    count, total = itertools.count(1), sum(len(patient.paths) for patient in patients)
    with console.progress("Predicting from images") as progress:
        for patient in patients:
            try:
                prediction = _predict(ensemble, patient, flags.heatmaps, lambda *_: progress(next(count), total))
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
    if flags.out is None:
        sys.stdout.buffer.write(table.to_csv())
    elif done or not errors:
        write_atomically(flags.out, table.to_csv())
        console.say(f"Wrote {len(done)} patients to {flags.out}.")
    if any(trained):
        console.warn(f"The model was trained on {sum(map(bool, trained))} of these patients (see trained_on).")
    for error_text in errors:
        console.say(f"Error: {error_text}")
    return 2 if errors else 0


def _load(uri: str, device: str) -> tuple[Ensemble, dict]:
    def read(folder: Path) -> tuple[Ensemble, dict]:
        return Ensemble.load(folder, choose_device(device)), Model.load(folder).metadata or {}

    if Path(uri).is_dir() or ":" not in uri:
        return read(Path(uri))
    if not store_exists():
        raise InputError(f"There is no {local_database()} to find {uri} in. Run this in the study's folder.")
    try:
        with downloaded(uri) as folder:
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
