"""Taking a look at a finished study's hold-out, or at an external cohort."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from sqlalchemy.exc import OperationalError

from raamil.cohort.patients import Patient, Reading, column_values
from raamil.errors import InputError
from search import console
from search.command_text import command, flag
from search.holdout.patients import external_patients, holdout_patients
from search.holdout.record import AlreadyScored, Record, finish_look, refuse_repeat
from search.holdout.scoring import take_look
from search.models.registry import require_champion
from search.reporting.links import publish_views
from search.reporting.page import publish_report
from search.reporting.study_results import LookResult, StudyResults
from search.stores.locations import Location, storage_url
from search.stores.locks import database_lock, study_lock
from search.study.choices import Columns, DecisionOptions
from search.study.options import EvaluateOptions, cohort_name
from search.study.plan import Hashes
from search.study.stored import StoredStudy, open_study
from search.tuning.optuna_store import remembered_storage
from search.workflows.check_cohort import read_cohort
from search.workflows.opened_study import cohort_of
from search.workflows.relabel import amend_from_table, corrected_labels, relabel

_DIFFERENT_PEOPLE = "With --different-people, patients who share an id with one of the study's are scored as new."


def evaluate_study(location: Location, options: EvaluateOptions) -> tuple[StudyResults, LookResult]:
    """The study's findings, and among them this look's."""
    with _locked(location, options) as study:
        study.plan.outcome.require_meaning(options.given(), flag)
        if options.relabel:
            return relabel(study, options.relabel, options)
        reading = options.reading()
        _require_finished_search(study)
        record = Record.read(study.tracker)
        level = "holdout" if reading is None else "external"
        if reading:
            patients, notes = _external(study, reading, record, options.different_people)
            corrected = {}
        else:
            cohort = cohort_of(study, study.request)
            patients = holdout_patients(study.plan, cohort)
            notes = {}
            corrected = corrected_labels(study.plan, cohort)
        hashes = [patient.hashes for patient in patients]
        if not (options.again or record.unfinished(study.plan, level, hashes)):
            _refuse_repeat(record, hashes, bool(corrected) and "relabel" not in study.plan.outcome.refuses)
        with study.at_work():
            look = take_look(study, level, patients, again=options.again, device=options.device, notes=notes)
            amend_from_table(study, look, corrected)
            publish_views(study)
            results = publish_report(study)
        finish_look(study.tracker, look)
    return results, results.result_of(look)


@contextmanager
def _locked(location: Location, options: EvaluateOptions) -> Iterator[StoredStudy]:
    """The study, under the same locks as its driver takes."""
    name = options.study
    with ExitStack() as locks:
        locks.enter_context(study_lock(location, name))
        if options.storage:
            locks.enter_context(database_lock(storage_url(options.storage), name))
        else:
            try:
                locks.enter_context(database_lock(remembered_storage(open_study(location, name)), name))
            except (OperationalError, ImportError):  # Its password is not stored, and a look needs no Optuna.
                console.warn(
                    "The study's PostgreSQL database could not be reached, so a run on another machine would go "
                    "unnoticed. To lock it too, give --storage or set PGPASSWORD."
                )
        yield open_study(location, name)


def _require_finished_search(study: StoredStudy) -> None:
    outdated = not require_champion(study).rules.serve(DecisionOptions.of(study))
    if outdated or study.trials_judged < study.trials_started:
        raise InputError(
            f'The search of "{study.plan.name}" is running or was interrupted, and its champion is from before that. '
            f"Finish it with {command('run')} first, so that the look is not spent on an outdated model."
        )
    if study.trials_judged < study.request.trials:
        console.warn(f"The study has run only {study.trials_judged} of its {study.request.trials} trials.")


def _refuse_repeat(record: Record, hashes: Sequence[Hashes], can_relabel: bool) -> None:
    try:
        refuse_repeat(record, hashes)
    except AlreadyScored as error:
        hint = " To score the stored predictions against the corrected labels, with no new look, add --relabel TABLE."
        raise AlreadyScored(f"{error}{hint}" if can_relabel else str(error)) from None


def _external(
    study: StoredStudy, reading: Reading, record: Record, different_people: bool
) -> tuple[list[Patient], dict[str, object]]:
    """Whom to score, and what the look is to note of them."""
    takes_features = study.request.reading is not None and study.request.reading.features
    if reading.features and not takes_features:
        raise InputError(f'The study "{study.plan.name}" takes images or slides. Give those with --data.')
    reading = replace(reading, features=takes_features).inheriting(study.request.habits)
    cohort = read_cohort(reading.keeping(study.plan.classes))
    console.warn(*cohort.warnings)
    patients, left_out = external_patients(study.plan, cohort, reading, record, different_people=different_people)
    notes: dict[str, object] = {
        "cohort": cohort_name(reading.folders, reading.manifest),
        "left_out": left_out,
        "warnings": [*cohort.warnings, *([_DIFFERENT_PEOPLE] if different_people else [])],
        "habits": reading.habits,
        "subgroups": _subgroups(study, patients),
    }
    return patients, notes


def _subgroups(study: StoredStudy, patients: list[Patient]) -> Columns:
    """Those of the study's columns that an external cohort's table has too."""
    found = {}
    for name in DecisionOptions.of(study).subgroups:
        try:
            found[name] = column_values(patients, name, "--subgroups")
        except InputError:
            console.warn(f'This cohort has no column "{name}", so its look has no figures by that subgroup.')
    return found
