"""Reading the cohort that a study is about."""

from collections.abc import Iterable

from raamil.cohort.manifest import Cohort
from raamil.cohort.patients import Reading, header_for
from raamil.cohort.stated_split import with_stated_split
from raamil.errors import InputError
from raamil.synthetic.demo import demo_cohort
from search.study.stored import LatestRequest, StoredStudy
from search.study.stored_cohort import found_by_hashes, unchanged_cohort
from search.workflows.check_cohort import read_cohort


def reading_of(request: LatestRequest) -> Reading:
    return request.reading or Reading(demo_cohort())


def cohort_of(study: StoredStudy, request: LatestRequest, columns: Iterable[str] = ()) -> Cohort:
    """A stored study's cohort as it now is on disk. ``columns`` are those of its table that a command asks for."""
    plan = study.plan
    reading = reading_of(request)
    unchanged = unchanged_cohort(study, reading)
    if unchanged and _has_columns(unchanged, columns):
        return unchanged
    today = read_cohort(reading).manifest
    if unchanged or not plan.cohort_stamp:
        return found_by_hashes(plan, today, reading)
    return with_stated_split(today, reading.folders, plan.holdout_where, plan.options.ignore_split).cohort()


def _has_columns(cohort: Cohort, names: Iterable[str]) -> bool:
    try:
        return all(header_for(cohort.patients, name, "") for name in names)
    except InputError:
        return False
