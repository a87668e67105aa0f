"""Predicting for a folder of patients, within the hold-out's rules."""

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
from search.holdout.patients import outside_closed_holdouts
from search.holdout.record import Record
from search.stores.locations import Location, file_name
from search.stores.tracking import Tracker
from search.study.options import PredictOptions


def predict_patients(location: Location, options: PredictOptions) -> tuple[PredictionTable, list[str]]:
    """A row for each patient who can be predicted, and why the others cannot."""
    source = options.required_source()
    _check_paths(source.data, options)
    record = Record.read(Tracker(location)) if location.has_store else Record()
    ensemble, metadata = _load(location, options.model, options.device)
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

    errors, done = cohort.errors, list[tuple[Patient, Prediction]]()
    with console.progress("Predicting for patients") as progress:
        for number, patient in enumerate(patients, 1):
            try:
                done.append((patient, _predict(ensemble, tokeniser, patient, options.heatmaps)))
            except InputError as error:
                errors.append(f'Patient "{patient.id}": {error}')
            progress(number, len(patients))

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


def _check_paths(data: Path, options: PredictOptions) -> None:
    if not data.exists():
        raise InputError(f"{data} does not exist. Give a patient's folder, a folder of patients, or a cohort.")
    if options.heatmaps is not None and options.heatmaps.resolve().is_relative_to(data.resolve()):
        raise InputError(f"--heatmaps is inside {data}, where maps would pass for images. Give another folder.")
    tables = [*data.glob("[Ll]abels.*"), *([options.labels] if options.labels else [])]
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
        write_heatmaps(heatmaps / file_name(patient.id), paths, prediction.maps)
    return prediction
