"""What a run needs of its study, whether that is new or resumed."""

from dataclasses import dataclass
from typing import Any

from raamil.cohort.manifest import Cohort
from raamil.errors import InputError
from raamil.features.catalogue import EncoderRow
from raamil.features.encoder import Encoder
from raamil.features.tokeniser import Tokeniser
from raamil.features.view import describe_view
from search import console
from search.study.choices import DecisionOptions
from search.study.config import Config
from search.study.options import RunOptions
from search.study.stored import LatestRequest, StoredStudy
from search.workflows.check_cohort import SplitCohort


@dataclass(frozen=True)
class OpenedStudy:
    study: StoredStudy
    request: LatestRequest
    decision_options: DecisionOptions
    cohort: Cohort
    tokeniser: Tokeniser

    @property
    def description(self) -> str:
        plan = self.study.plan
        table = SplitCohort(self.cohort, {patient.id: patient.fold for patient in plan.patients}).table()
        return f"{table}\nThe study uses {describe_view(plan.view)}." if plan.view else table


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
