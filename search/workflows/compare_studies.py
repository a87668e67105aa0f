"""Comparing studies on the development patients that they share. No hold-out is opened."""

from collections.abc import Sequence
from itertools import combinations

from raamil.cohort.patients import FOLDS
from raamil.cohort.people import connected
from raamil.errors import InputError, listed
from raamil.selection import comparison
from raamil.selection.optimism import Search
from raamil.tables.values import class_key
from search import console
from search.command_text import command
from search.models.cv_summary import interval
from search.models.summarising import validations
from search.stores.locations import Location
from search.study.plan import Enrolled
from search.study.stored import StoredStudy, open_study
from search.tuning.learnt_blend import learnt_partners
from search.tuning.trials import ranked, stored_trials
from search.workflows.frames import estimates_frame
from search.workflows.results import Comparison

FEWEST_PATIENTS = 10


def compare_studies(location: Location, names: Sequence[str]) -> Comparison:
    if len(names) < 2 or len(set(names)) < len(names):
        raise InputError(f"Name two or more different studies. {command('list')} shows those here.")
    studies = [open_study(location, name) for name in names]
    if len({study.plan.outcome.kind for study in studies}) > 1:
        raise InputError(f"The studies {listed(names)} predict different kinds of outcome. Compare studies of one.")
    by_study = [[patient for fold in range(FOLDS) for patient in study.plan.validation(fold)] for study in studies]
    people = connected(patient.hashes for enrolled in by_study for patient in enrolled)
    person_of = {key: min(hashes) for hashes in people for key in hashes}
    numbers = dict[str, int]()
    # In the first study's order, so that studies with its split get the resamples, and the figures, of their reports.
    numbered = []
    for enrolled in by_study:
        numbered.append([numbers.setdefault(person_of[patient.hashes[0]], len(numbers)) for patient in enrolled])
    _require_common_patients(names, by_study, numbered)

    plan = studies[0].plan
    figure = (
        plan.maximises if len({study.plan.options.objective for study in studies}) == 1 else plan.outcome.main_metric
    )
    found = comparison.compare(list(map(_search, studies)), numbered, figure)
    order = sorted(range(len(names)), key=lambda index: -found.corrected[index].value)
    corrected = {names[index]: found.corrected[index] for index in order}
    differences = {(names[a], names[b]): found.differences[a, b] for a, b in combinations(order, 2)}
    gaps = [
        (f"{first} minus {second}", interval(gap, "+"), "differ" if gap.low > 0 else "cannot be told apart")
        for (first, second), gap in differences.items()
    ]
    best = found.corrected[found.best].value
    figures = [(name, interval(estimate)) for name, estimate in corrected.items()]
    lines = [
        f"On their {found.patients} common development patients:",
        console.table(["study", f"corrected CV {figure.name}"], figures),
        console.table(["pair", "paired difference", ""], gaps),
        f'Picking "{names[found.best]}" as the best of these overestimates it by {found.optimism:.3f}, which leaves '
        f"{best - found.optimism:.3f}. No hold-out was opened.",
    ]
    frames = estimates_frame(corrected), estimates_frame(differences)
    return Comparison(found.patients, *frames, found.optimism, "\n\n".join(lines))


def _search(study: StoredStudy) -> Search:
    if not (trials := ranked(stored_trials(study))):
        raise InputError(f'The study "{study.plan.name}" has no complete trial. Finish it with {command("run")} first.')
    partners = list(learnt_partners(study).values())
    plan = study.plan
    return Search(plan.outcome, plan.maximises, validations(trials), partners, plan.scout_optimism)


def _require_common_patients(names: Sequence[str], by_study: list[list[Enrolled]], numbered: list[list[int]]) -> None:
    by_number = [
        dict(zip(numbers, enrolled, strict=True)) for numbers, enrolled in zip(numbered, by_study, strict=True)
    ]
    common = sorted(set.intersection(*map(set, numbered)))
    if len(common) < FEWEST_PATIENTS:
        raise InputError(
            f"The studies {listed(names)} have {len(common)} development patients in common, by their files' content, "
            f"and a comparison takes {FEWEST_PATIENTS}. Compare studies of one cohort."
        )
    labels = {number: {class_key(patients[number].label) for patients in by_number} for number in common}
    if unlike := [by_number[0][number].id for number in common if len(labels[number]) > 1]:
        raise InputError(
            f"The studies {listed(names)} label the patients {listed(unlike)} differently, so their figures answer "
            "different questions. Compare studies with the same labels."
        )
