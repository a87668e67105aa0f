"""Taking a look: scoring the hold-out, or an external cohort, through the registered model."""

from collections.abc import Sequence
from dataclasses import replace

from raamil.cohort.patients import Cohort, Patient, Source, class_key
from raamil.devices import choose_device, one_thread
from raamil.ensemble import Ensemble
from raamil.errors import InputError, listed
from raamil.images.decoding import read_image
from raamil.parallel import in_threads
from search import console
from search.holdout.look_runs import Scored, find_look_run, headline, log_look
from search.holdout.record import Look, Record, claim_look
from search.models.registry import downloaded, model_uri, require_champion
from search.study.plan import Plan
from search.study.stored import Study
from search.tuning.baseline_runs import baseline_predictors
from search.workflows.check_cohort import outside_closed_holdouts, refuse_errors


def holdout_patients(plan: Plan, cohort: Cohort) -> list[Patient]:
    """The study's hold-out, with its images found by their pixels wherever they now are in the cohort."""
    files = {image.key: (image, patient) for patient in cohort.patients for image in patient.images}
    if lost := [member.id for member in plan.holdout if not files.keys() >= set(member.keys)]:
        raise InputError(
            f"The images of the hold-out patients {listed(lost)} have changed, or are no longer where the study "
            f'"{plan.name}" read them. Put them back, or give search.run their new place with --data. '
            + " ".join(cohort.faults[:1])
        )
    patients, relabelled = [], []
    for member in plan.holdout:
        today = files[member.marks[0]][1]
        relabelled += [member.id] if class_key(today.label) != class_key(member.label) else []
        images = tuple(files[key][0] for key in member.keys)
        patients.append(Patient(member.id, member.label, today.site or member.site, images=images))
    if relabelled:
        console.warn(f"The table has since relabelled {listed(relabelled)}. The study's own labels are scored.")
    return patients


def external_patients(plan: Plan, cohort: Cohort, source: Source, record: Record) -> tuple[list[Patient], list[str]]:
    """The patients to score, with the model's class names; and the ids of those left out."""
    classes = {class_key(name): name for name in plan.classes}
    known = {mark for member in plan.members for mark in member.marks}
    left_out = [patient.id for patient in cohort.patients if not known.isdisjoint(patient.marks)]
    new = outside_closed_holdouts([p for p in cohort.patients if known.isdisjoint(p.marks)], record, plan.id)
    errors = cohort.errors + [
        f'{source.data}: the model has no class "{label}". Use {listed(plan.classes)}, or remove those patients.'
        for label in sorted({patient.label for patient in new if patient.label})
        if class_key(label) not in classes
    ]
    refuse_errors(errors)
    if not new:
        raise InputError(f'The study "{plan.name}" has no new patient to score in {source.data}. Give some.')
    if left_out:
        console.say(f"Left out, since the study knows them: {', '.join(left_out)}")
    return [replace(patient, label=classes[class_key(patient.label)]) for patient in new], left_out


def take_look(
    study: Study, level: str, patients: Sequence[Patient], *, again: bool, device: str, notes: dict[str, object]
) -> Look:
    """Score for these patients' interrupted look, or else for a new one. The caller gives it to ``finish_look``."""
    plan, tracker = study.plan, study.tracker
    patients = sorted(patients, key=lambda patient: patient.marks)  # The order of the record's lists.
    marks = [patient.marks for patient in patients]
    look = Record.read(tracker).unfinished(plan, level, marks)
    champion = require_champion(study, look.version if look else None)
    version, trial = champion.version, champion.summary.trial

    # All that can fail without scoring comes before the claim, so that it does not spend a look.
    with downloaded(model_uri(plan.name, version)) as folder:
        ensemble = Ensemble.load(folder, choose_device(device))
    baselines = baseline_predictors(study, champion.summary, ensemble)
    look = look or claim_look(tracker, plan, level, marks, version=version, trial=trial, again=again)

    run = find_look_run(study, look)
    if run is None or run.info.status != "FINISHED":
        console.say(f"Look {look.number}: scoring {len(patients)} patients with version {version}.")

        def score(patient: Patient) -> Scored:
            tokens = [ensemble.encoder.encode(read_image(image.path)) for image in patient.images]
            others = {name: predict(tokens) for name, predict in baselines.items()}
            return Scored(patient, ensemble.from_tokens(tokens), others)

        with one_thread(), console.progress("Scoring patients") as progress:
            scored = in_threads(score, patients, progress)
        run = log_look(study, look, scored, notes)
    return replace(look, figures=headline(run))
