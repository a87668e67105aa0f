"""Everything that the report and the terminal say of a study, computed from what is stored."""

from dataclasses import dataclass

import numpy as np

from raamil.stats.intervals import Estimate, Figures, evaluate, paired_differences, permutation_p
from raamil.tables.predictions import PredictionTable
from search.holdout.look_runs import StoredLook, read_look
from search.holdout.record import Look, Record
from search.models.registry import Champion, require_champion
from search.study.stored import StoredStudy
from search.tuning.trials import Trial, ranked, stored_trials


@dataclass(frozen=True)
class Result:
    """One look at the champion."""

    stored: StoredLook
    figures: Figures
    baselines: dict[str, Figures]
    differences: dict[str, dict[str, Estimate]]
    """The champion minus each baseline."""
    p_value: float
    never_scored: Figures | None
    """For the patients whom no earlier look had scored, if they are some but not all."""
    sites: dict[str, Figures]

    @property
    def title(self) -> str:
        look = self.stored.look
        kind = "Hold-out" if look.level == "holdout" else f'External cohort "{self.stored.details["cohort"]}"'
        return f"{kind}, look {look.number}"


@dataclass(frozen=True)
class Findings:
    study: StoredStudy
    champion: Champion
    record: Record
    trials: list[Trial]
    holdout: Result | None
    externals: list[Result]
    other_looks: list[Look]
    """Those at these patients that scored another version or study, or that a repeat has replaced."""
    other_studies: list[str]

    @property
    def results(self) -> list[Result]:
        return [*([self.holdout] if self.holdout else []), *self.externals]

    @property
    def ranked(self) -> list[Trial]:
        return ranked(self.trials)

    @property
    def winner(self) -> Trial | None:
        """``None`` only if its run was deleted for good."""
        return next((trial for trial in self.ranked if trial.number == self.champion.summary.trial), None)

    def result_of(self, look: Look) -> Result:
        """A finished look's. One that was interrupted and finished later may be of an earlier champion."""
        for result in self.results:
            if result.stored.look.id == look.id:
                return result
        stored = read_look(self.study, look)
        assert stored is not None
        return _result(stored)


def gather(study: StoredStudy) -> Findings:
    plan, champion, record = study.plan, require_champion(study), Record.read(study.tracker)
    looks = record.looks_around(plan)
    own = [look for look in looks if (look.study_id, look.trial) == (plan.id, champion.summary.trial)]
    latest = {(look.level, *look.marks): stored for look in own if (stored := read_look(study, look))}
    results = [_result(stored) for stored in latest.values()]
    others = record.studies_of(member.marks for member in plan.members)
    return Findings(
        study,
        champion,
        record,
        stored_trials(study),
        holdout=next((result for result in results if result.stored.look.level == "holdout"), None),
        externals=[result for result in results if result.stored.look.level == "external"],
        other_looks=[look for look in looks if all(look is not result.stored.look for result in results)],
        other_studies=[split.study for split in others if split.study_id != plan.id],
    )


def _result(stored: StoredLook) -> Result:
    table, truth = stored.table, stored.table.truth
    fresh, sites = np.array(table.extras["scored_before"]) == "False", np.array(table.extras["site"])
    return Result(
        stored,
        evaluate(truth, table.probabilities),
        baselines={name: evaluate(truth, other.probabilities) for name, other in stored.baselines.items()},
        differences={
            name: paired_differences(truth, table.probabilities, other.probabilities)
            for name, other in stored.baselines.items()
        },
        p_value=permutation_p(truth, table.probabilities),
        never_scored=_among(table, fresh) if fresh.any() and not fresh.all() else None,
        sites={site: _among(table, sites == site) for site in sorted(set(sites.tolist()))} if any(sites) else {},
    )


def _among(table: PredictionTable, chosen: np.ndarray) -> Figures:
    return evaluate(table.truth[chosen], table.probabilities[chosen])
