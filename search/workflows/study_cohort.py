"""Reading the cohort that a study is about."""

from dataclasses import replace

from raamil.cohort.annotations import Marks, read_marks
from raamil.cohort.demo import demo_cohort
from raamil.cohort.patients import Cohort, Reading
from raamil.cohort.stated_split import with_stated_split
from raamil.errors import listed
from raamil.stats.operating_point import Target
from search import console
from search.study.former_rules import as_stored
from search.study.options import RunOptions
from search.study.plan import Plan
from search.study.stored import LatestRequest
from search.workflows.check_cohort import read_cohort


def reading_of(request: LatestRequest) -> Reading:
    return request.reading or Reading(demo_cohort())


def cohort_of(plan: Plan, request: LatestRequest) -> tuple[Cohort, list[str]]:
    """A stored study's cohort as it now is on disk, and where today's rules would have made the study otherwise."""
    reading = reading_of(request)
    cohort = read_cohort(reading)
    if not plan.former_rules:
        return _with_stored_pixels(plan, with_stated_split(cohort, reading.data, plan.holdout_where, plan.ignore_split))
    if not cohort.patients:
        return cohort, ["Its cohort is no longer where it was, so today's rules could not be held against it."]
    cohort, departures = as_stored(plan, cohort, reading.data)
    for departure in departures:
        console.warn(f"An earlier release made this study, and it keeps its own split and bags. {departure}")
    return cohort, departures


def _with_stored_pixels(plan: Plan, cohort: Cohort) -> tuple[Cohort, list[str]]:
    keys = {key for patient in plan.patients for key in patient.keys}
    patients = [replace(p, sources=tuple(source.as_stored(keys) for source in p.sources)) for p in cohort.patients]
    changed = [then.id for then, now in zip(patients, cohort.patients, strict=True) if then.keys != now.keys]
    if not changed:
        return cohort, []
    departure = f"This study keeps the false colours in which it read the slides of {listed(changed)}. Start a new one."
    console.warn(departure)
    return replace(cohort, patients=tuple(patients)), [departure]


def marks_of(cohort: Cohort, options: RunOptions, target: Target | None) -> Marks:
    if options.annotations is None:
        return Marks({})
    positive = target.positive if target else ()
    marks = read_marks(options.annotations, cohort, options.normal_cells or (), positive, options.encoding)
    for finding in marks.caveats:
        console.warn(str(finding))
    kinds = [mark.normal for own in marks.by_patient.values() for mark in own]
    console.say(
        f"Marked cells: {kinds.count(False)} abnormal and {sum(kinds)} normal, in {len(marks.by_patient)} patients."
    )
    return marks
