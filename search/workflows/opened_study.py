"""What a command needs of its study, whether that is new or stored: its encoder, and its cohort."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from raamil.cohort.manifest import Cohort
from raamil.cohort.patients import Reading, header_for
from raamil.cohort.stated_split import with_stated_split
from raamil.errors import InputError
from raamil.features.catalogue import EncoderRow
from raamil.features.encoder import Encoder
from raamil.features.foreign import ForeignEncoder
from raamil.features.tokeniser import Tokeniser
from raamil.sources.feature_file import FeatureFile
from raamil.synthetic.demo import demo_cohort
from search import console
from search.study.choices import DecisionOptions
from search.study.config import Config
from search.study.options import RunOptions
from search.study.stored import LatestRequest, StoredStudy
from search.study.stored_cohort import found_by_hashes, unchanged_cohort
from search.workflows.check_cohort import read_cohort


@dataclass(frozen=True)
class OpenedStudy:
    study: StoredStudy
    request: LatestRequest
    decision_options: DecisionOptions
    cohort: Cohort
    tokeniser: Tokeniser


def named_encoder(options: RunOptions, config: Config) -> str | dict[str, Any] | None:
    """The name or the ``[encoder]`` table that this command gives."""
    if config.encoder and (options.encoder or options.features):
        other = "--encoder" if options.encoder else "--features"
        raise InputError(f"{options.config} has an [encoder] table, and {other} is given too. Leave one of them out.")
    return config.encoder.model_dump(mode="json") if config.encoder else options.encoder


def requested_encoder(request: LatestRequest, *, is_new: bool = False) -> Encoder:
    from raamil.features import pretrained  # It imports timm, which a study of features is spared.

    wanted = request.encoder
    encoder = pretrained.load_encoder(wanted if isinstance(wanted, str) else EncoderRow(**wanted), request.weights)
    if is_new:
        pretrained.require_publishers_normalisation(encoder.spec)
    console.say(pretrained.describe(encoder.spec))
    return encoder


def foreign_encoder(cohort: Cohort) -> ForeignEncoder:
    """What made a cohort's feature files. The audit has found them all alike."""
    files = [file for patient in cohort.patients for file in patient.sources if isinstance(file, FeatureFile)]
    extractor = max(file.extractor for file in files)
    return ForeignEncoder(extractor, files[0].width, placed=all(file.placed for file in files))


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
    return with_stated_split(today, reading.folders, plan.options.holdout_where, plan.options.ignore_split).cohort()


def _has_columns(cohort: Cohort, names: Iterable[str]) -> bool:
    try:
        return all(header_for(cohort.patients, name, "") for name in names)
    except InputError:
        return False
