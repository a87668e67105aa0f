"""Whom a look scores, and whom a prediction must leave alone."""

from dataclasses import replace

from raamil.cohort.ids import loosely
from raamil.cohort.manifest import Cohort, Why
from raamil.cohort.patients import Patient, Reading
from raamil.errors import InputError, listed, refuse_errors
from raamil.tables.values import class_key
from search import console
from search.command_text import command
from search.holdout.record import Record
from search.study.plan import Enrolled, Plan


def holdout_patients(plan: Plan, cohort: Cohort) -> list[Patient]:
    """The study's hold-out, with its images found by their pixels wherever they now are in the cohort."""
    files = {image.key: (image, patient) for patient in cohort.patients for image in patient.sources}
    undiagnosed = {row.patient_id for row in cohort.manifest.rows if row.why is Why.NO_DIAGNOSIS}
    if withdrawn := [enrolled.id for enrolled in plan.holdout if enrolled.id in undiagnosed]:
        raise InputError(
            f"{cohort.manifest.table or 'The cohort'} no longer has a diagnosis for the hold-out patients "
            f"{listed(withdrawn)}, so they cannot be scored. Fill it in, or start a new study without them."
        )
    if lost := [enrolled.id for enrolled in plan.holdout if not files.keys() >= set(enrolled.keys)]:
        raise InputError(
            f"The images of the hold-out patients {listed(lost)} have changed, or are no longer where the study "
            f'"{plan.name}" read them. Put them back, or give {command("run")} their new place with --data. '
            + " ".join(map(str, cohort.manifest.errors[:1]))
        )
    patients, relabelled = [], []
    for enrolled in plan.holdout:
        today = files[next(key for key in enrolled.keys if key in enrolled.hashes)][1]
        relabelled += [enrolled.id] if class_key(today.label) != class_key(enrolled.label) else []
        images = tuple(files[key][0] for key in enrolled.keys)
        site = today.site or enrolled.site
        patient = Patient(enrolled.id, enrolled.label, site, sources=images, columns=today.columns)
        patients.append(replace(patient, recorded_hashes=tuple(enrolled.hashes)))
    if relabelled:
        console.warn(f"The table has since relabelled {listed(relabelled)}. The study's own labels are scored.")
    return patients


def external_patients(
    plan: Plan, cohort: Cohort, reading: Reading, record: Record, *, different_people: bool
) -> tuple[list[Patient], list[str]]:
    """The patients to score, with the model's class names; and the ids of those left out."""
    cohort = record.recognised(cohort)
    known = _known_to(plan, cohort)
    left_out = sorted(known)
    new = outside_closed_holdouts([patient for patient in cohort.patients if patient.id not in known], record, plan.id)
    errors = cohort.errors + [
        f'{reading.data}: the model has no class "{label}". Use {listed(plan.classes)}, or remove those patients.'
        for label in sorted({patient.label for patient in new if patient.label})
        if not plan.outcome.spelling(label)
    ]
    if not different_people and (namesakes := _namesakes(plan, new)):
        errors.append(
            f'{reading.data}: {len(namesakes)} patients have new files, but ids that the study "{plan.name}" has too: '
            f"{listed(namesakes)}. The same people would make this no external test, so remove their rows. If two "
            "laboratories only happen to number alike, give --different-people."
        )
    refuse_errors(errors)
    if not new:
        why = f": it knows {len(known)} of them by their files, or by near-copies of those" if known else ""
        raise InputError(f'The study "{plan.name}" has no new patient to score in {reading.data}{why}. Give some.')
    if left_out:
        console.say(f"Left out, since the study knows them: {', '.join(left_out)}")
    return [replace(patient, label=str(plan.outcome.spelling(patient.label))) for patient in new], left_out


def _known_to(plan: Plan, cohort: Cohort) -> set[str]:
    """The ids of the study's own patients, and of those who may be the same person as one of them."""
    hashes = {key for enrolled in plan.patients for key in enrolled.hashes}
    known = {patient.id for patient in cohort.patients if not hashes.isdisjoint(patient.hashes)}
    return known.union(*(names for names in cohort.linked if not known.isdisjoint(names)))


def _namesakes(plan: Plan, patients: list[Patient]) -> list[str]:
    def names(patient: Patient | Enrolled) -> set[str]:
        return {loosely(class_key(name)) for name in (patient.id, *patient.aliases)}

    known = set().union(*map(names, plan.patients))
    return [patient.id for patient in patients if names(patient) & known]


def outside_closed_holdouts(patients: list[Patient], record: Record, study_id: str) -> list[Patient]:
    closed = {patient.id: record.closed_in(patient.hashes, study_id) for patient in patients}
    for study in sorted(set(filter(None, closed.values()))):
        names = [name for name, holder in closed.items() if holder == study]
        console.say(
            f'Skipped {len(names)} patients in the hold-out of "{study}", which is still closed: {", ".join(names)}. '
            f"To open it: {command('evaluate', {'study': study})}"
        )
    return [patient for patient in patients if closed[patient.id] is None]
