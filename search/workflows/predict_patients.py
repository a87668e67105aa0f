"""Predicting for a folder of patients, within the hold-out's rules."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from mlflow.exceptions import MlflowException
from mlflow.models import Model

from raamil.cohort.audit import inspected
from raamil.cohort.covariates import covariate_values
from raamil.cohort.findings import grouped
from raamil.cohort.layouts import list_cohort
from raamil.cohort.manifest import Cohort
from raamil.cohort.patients import Patient, Reading
from raamil.devices import choose_device
from raamil.ensemble import Ensemble, Prediction
from raamil.errors import InputError, listed, refuse_errors
from raamil.features.foreign import ForeignEncoder
from raamil.features.tokeniser import Tokeniser
from raamil.files import file_name
from raamil.heatmaps import heatmap_files
from raamil.members.case import Case
from raamil.outcomes.table import Columns, PredictionTable
from raamil.outputs import Writer
from raamil.qupath import qupath_files
from search import console
from search.command_text import command, flag
from search.holdout.patients import outside_closed_holdouts
from search.holdout.record import Record
from search.reporting.documents import measured_for
from search.reporting.model_words import maps_note
from search.reporting.rendering import wording
from search.reporting.review.gallery import ShownRegion, gallery_of
from search.reporting.review.page import Entry, review_page
from search.reporting.review.verdicts import no_verdict, verdict_of
from search.stores.locations import Location
from search.stores.tracking import Tracker
from search.study.options import PredictOptions
from search.study.stored import StoredStudy, study_with_id
from search.tuning.encoding import encoding_on
from search.tuning.learnt_blend import model_out_of_fold
from search.tuning.trials import stored_trials
from search.workflows.opened_study import cohort_of

_CLOSED = "This patient is in a hold-out that is still closed."
PATIENTS_A_CLASS = 4


@dataclass(frozen=True)
class _Model:
    ensemble: Ensemble
    metadata: dict[str, Any]
    measured: list[str]
    study: StoredStudy | None


def predict_patients(location: Location, options: PredictOptions) -> tuple[PredictionTable, list[str]]:
    """A row for each patient who can be predicted, and why the others cannot."""
    reading = options.required_reading()
    _check_outputs(location.writer(reading.labels, reading.manifest), reading, options)
    record = Record.at(location)
    model = _load(location, options.model, "cpu" if options.cluster else options.device)
    ensemble = model.ensemble
    metadata = model.metadata
    ensemble.outcome.require_meaning(options.given(), flag)
    if options.review and ensemble.decisions is None:
        again = command("run", {"study": metadata["study"], "positive": "CLASS", "sensitivity": 0.9})
        raise InputError(
            f"{options.model} is from raamil 0.1, and has no status or calibration for --review to show. "
            f"To register a version that has them, with no training: {again}"
        )
    splits = [split for split in record.splits if split.study_id == metadata["study_id"]]
    if metadata["synthetic"]:
        console.warn("This model was trained on synthetic drawings. Its predictions say nothing about real smears.")
    if not splits:
        console.warn("The model's study is not in this tracking store, so its own patients cannot be recognised.")
    tokeniser = _tokeniser(ensemble, options)
    habits = model.study.request.habits if model.study else metadata.get("habits", {})
    reading = replace(reading, features=isinstance(tokeniser.encoder, ForeignEncoder)).inheriting(habits)
    cohort = record.recognised(_read(reading, ensemble.classes, options.one_patient))
    patients = outside_closed_holdouts([p for p in cohort.patients if not p.problems], record, metadata["study_id"])
    asker = f"This model also takes {listed(ensemble.covariates.names)} from a table"
    covariates = covariate_values(patients, ensemble.covariates, asker) if patients else {}
    writer = location.writer(cohort.manifest.table)
    _check_outputs(writer, reading, options, cohort.patients)

    typical = _typical_cells(model.study, metadata["trial"], ensemble) if options.typical_cells else {}
    errors = cohort.errors
    done = list[tuple[Patient, Prediction]]()
    entries = {p.id: Entry(p, no_verdict(" ".join(map(str, p.problems)) or _CLOSED)) for p in cohort.patients}
    trained_on = {patient.id: splits[-1].trains_on(patient.hashes) if splits else None for patient in patients}
    with (
        encoding_on(options.cluster, options.device) as encoding,
        console.progress("Predicting for patients") as progress,
    ):
        for number, patient in enumerate(patients, 1):
            try:
                clinical = ensemble.covariates.read(covariates[patient.id])
                result = ensemble.judge(Case.of_sources(tokeniser, patient.sources, clinical, encoding))
                _write_folders(writer, options, patient, result)
                if options.review:
                    entries[patient.id] = _entry(model, patient, result, options, bool(trained_on[patient.id]))
                done.append((patient, result))
            except InputError as error:
                errors.append(f'Patient "{patient.id}": {error}')
                entries[patient.id] = Entry(patient, no_verdict(str(error)))
            progress(number, len(patients))

    for name, (option, folder) in product(entries.keys() - {p.id for p, _ in done}, _folders(options)):
        if (folder / file_name(name)).exists():  # An earlier batch's files must not pass for this patient's.
            writer.files(option, folder / file_name(name), {}, replace=True)
    predicted = [patient for patient, _ in done]
    notes: Columns = {
        "images": [len(patient.sources) for patient in predicted],
        "trained_on": [trained_on[patient.id] for patient in predicted],
    }
    table = ensemble.table(predicted, [result for _, result in done], notes).in_order(metadata.get("class_order", ()))
    if options.out is not None and (done or not errors):
        writer.file("--out", options.out, table.to_csv())
        console.say(f"Wrote {len(done)} patients to {options.out}.")
    shift = ensemble.shift([result for _, result in done])
    measured = [*model.measured, wording(ensemble.outcome)["shift"](shift, tested=False)]
    if options.review:
        general = [error for error in cohort.manifest.errors if not error.owner]
        about = {"measured": measured, "faults": grouped(general), "typical": typical}
        page = review_page(entries.values(), ensemble, metadata, options.review.name, **about)
        writer.file("--review", options.review, page)
        console.say(f"Wrote the review page to {options.review}.")
    console.say(" ".join(measured).rstrip())
    if noted := [f"{p.id} ({result.covariate_notes})" for p, result in done if result.covariate_notes]:
        console.warn(
            f"These patients were predicted without some clinical values (see covariate_notes): {listed(noted)}."
        )
    if trained := sum(bool(trained_on[patient.id]) for patient, _ in done):
        console.warn(f"The model was trained on {trained} of these patients (see trained_on).")
    if flagged := [f"{p.id} ({result.status})" for p, result in done if result.status not in (None, "ok")]:
        console.warn(f"These patients need a person, whatever their prediction (see status): {listed(flagged)}.")
    return table, errors


def _entry(model: _Model, patient: Patient, result: Prediction, options: PredictOptions, trained_on: bool) -> Entry:
    mpp = options.mpp or model.ensemble.tokeniser.view.mpp
    verdict = verdict_of(result, model.ensemble, model.metadata)
    return Entry(patient, verdict, result, gallery_of(patient, result, options.regions, mpp), trained_on)


def _folders(options: PredictOptions) -> list[tuple[str, Path]]:
    """The outputs that have a folder for each patient."""
    both = [("--heatmaps", options.heatmaps), ("--qupath", options.qupath)]
    return [(option, folder) for option, folder in both if folder]


def _write_folders(writer: Writer, options: PredictOptions, patient: Patient, result: Prediction) -> None:
    note = maps_note(list(result.members)[1:], result.regions_from)
    contents = {
        "--heatmaps": lambda: heatmap_files(patient.sources, result, options.regions, note),
        "--qupath": lambda: qupath_files(patient, result, options.regions),
    }
    for option, folder in _folders(options):
        writer.files(option, folder / file_name(patient.id), contents[option](), replace=True)


def _read(reading: Reading, classes: Sequence[str], one_patient: bool) -> Cohort:
    manifest = list_cohort(reading, classes, one_patient=one_patient)
    if not manifest.patients:
        refuse_errors(grouped(manifest.errors))
    with console.progress("Checking images") as progress:
        cohort = inspected(manifest, progress, reading.slide_mpp).cohort()
    console.warn(*cohort.warnings)
    names = [patient.id for patient in cohort.patients]
    console.say(f"Patients found in {listed(reading.folders)}: {len(names)} ({listed(names)}).")
    console.say("If that is not how they are grouped, see --one-patient, --id-pattern and --labels.")
    return cohort


def _check_outputs(writer: Writer, reading: Reading, options: PredictOptions, patients: Sequence[Patient] = ()) -> None:
    for data in reading.folders:
        if not data.exists():
            raise InputError(f"{data} does not exist. Give a patient's folder, a folder of patients, or a cohort.")
        if options.heatmaps and not reading.manifest and options.heatmaps.resolve().is_relative_to(data.resolve()):
            raise InputError(f"--heatmaps is inside {data}, where maps would pass for images. Give another folder.")
    places = []
    if options.out:
        places.append(writer.check_file("--out", options.out))
    if options.review:
        places.append(writer.check_file("--review", options.review))
    for option, folder in _folders(options):
        places.append(writer.check_place(option, folder))
        for patient in patients:
            writer.check_folder(option, folder / file_name(patient.id), replace=True)
    if len(set(places)) < len(places):
        raise InputError("Two of --out, --review, --heatmaps and --qupath have one name. Give each a name of its own.")


def _load(location: Location, uri: str, device: str) -> _Model:
    def read(folder: Path) -> _Model:
        ensemble = Ensemble.load(folder, choose_device(device))
        metadata = Model.load(folder).metadata or {}
        study = study_with_id(Tracker(location), metadata["study_id"]) if location.has_store else None
        point = ensemble.decisions and ensemble.decisions.operating_point
        return _Model(ensemble, metadata, measured_for(study, folder, metadata, point and point.target), study)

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
    """The model's tokeniser, with what the options say of these files."""
    trained = ensemble.tokeniser
    if options.features and not isinstance(trained.encoder, ForeignEncoder):
        raise InputError(f"{options.model} takes images or slides, and not --features. Give those.")
    if options.mpp and trained.view.mpp not in (None, options.mpp):
        raise InputError(
            f"{options.model} was trained at {trained.view.mpp:g} microns a pixel. Leave --mpp out; "
            "for slides that do not state their own pixel size, give --slide-mpp."
        )
    return trained.given(mpp=options.mpp, max_tiles=options.max_tiles)


def _typical_cells(study: StoredStudy | None, trial: int, ensemble: Ensemble) -> dict[str, list[ShownRegion]]:
    """By class, the top region of the patients who were most surely given it, rightly, out of fold."""
    if isinstance(ensemble.encoder, ForeignEncoder):
        raise InputError("This model takes features, which have no pictures. Leave --typical-cells out.")
    winner = study and next((each for each in stored_trials(study) if each.number == trial), None)
    patients = {p.id: p for p in cohort_of(study, study.request).patients} if study else {}
    if not (
        study
        and winner
        and all(one.id in patients and patients[one.id].keys == tuple(one.keys) for one in study.plan.development)
    ):
        raise InputError(
            "--typical-cells are cut from the study's own development patients, and the study or their images are not "
            "here as they were. Run this in the study's folder, or leave --typical-cells out."
        )
    values = {one.id: ensemble.covariates.read(one.covariates) for one in study.plan.development}
    outputs, _ = model_out_of_fold(study, winner)
    table = study.plan.outcome.table(study.plan.development, outputs)
    found: dict[str, list[ShownRegion]] = {name: [] for name in table.classes}
    for number, name in enumerate(table.classes):
        rightly = np.flatnonzero((table.truth == number) & (table.outputs.argmax(axis=1) == number))
        surest = rightly[np.argsort(-table.outputs[rightly, number], kind="stable")[:PATIENTS_A_CLASS]]
        for patient in (patients[table.ids[index]] for index in surest):
            result = ensemble.judge(Case.of_sources(ensemble.tokeniser, patient.sources, values[patient.id]))
            found[name] += gallery_of(patient, result, 1, None).regions
    return found
