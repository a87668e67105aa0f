"""Everything that the report and the terminal say of a study, computed from what is stored."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from raamil.members.member import Words
from raamil.stats.assessment import Assessment, with_decisions
from raamil.stats.intervals import Estimate, Figures, evaluate, paired_differences, permutation_p
from raamil.stats.objectives import Objective
from raamil.stats.subgroups import Thirds, grouped
from raamil.tables.predictions import PredictionTable
from search.holdout.amendments import Amendment, latest_amendment
from search.holdout.look_runs import StoredLook, read_look
from search.holdout.record import Look, Record
from search.models.registry import Champion, VersionRules, find_champion, require_champion
from search.reporting.model_words import words_of
from search.stores.tracking import DamagedArtifact
from search.study.choices import Columns, DecisionOptions
from search.study.stored import StoredStudy
from search.tuning.learnt_blend import model_out_of_fold
from search.tuning.trials import Trial, ranked, stored_trials


@dataclass(frozen=True)
class LookResult:
    """One look at the champion's trial."""

    stored: StoredLook
    rules: VersionRules
    """Those of the version that was scored."""
    assessment: Assessment
    amendment: Amendment | None
    baselines: dict[str, Figures]
    differences: dict[str, dict[str, Estimate]]
    """The champion minus each baseline."""
    p_value: float
    never_scored: Figures | None
    """For the patients whom no earlier look had scored, if they are some but not all."""
    words: dict[str, Words]
    """For the model that was scored, and each baseline."""
    objective: Objective
    """What it is compared on, with chance and with the baselines."""

    @property
    def figures(self) -> Figures:
        return self.assessment.figures

    @cached_property
    def amended(self) -> Assessment | None:
        """The same predictions, against the corrected labels."""
        if self.amendment is None:
            return None
        return replace(self.assessment, table=self.amendment.applied(self.assessment.table))

    @property
    def title(self) -> str:
        look = self.stored.look
        kind = "Test set" if look.level == "holdout" else f'External cohort "{self.stored.details["cohort"]}"'
        return f"{kind}, look {look.number}"


@dataclass(frozen=True)
class StudyResults:
    study: StoredStudy
    champion: Champion
    choices: DecisionOptions
    record: Record
    trials: list[Trial]
    holdout: LookResult | None
    externals: list[LookResult]
    other_looks: list[Look]
    """Those at these patients that scored another trial or study, or that a repeat has replaced."""
    other_studies: list[str]

    @property
    def looks(self) -> list[LookResult]:
        return [*([self.holdout] if self.holdout else []), *self.externals]

    @property
    def leading_look(self) -> LookResult | None:
        """The one that the verdict rests on."""
        return next(iter(self.looks), None)

    @property
    def scored_before(self) -> bool:
        """Whether any look has scored a patient of the hold-out."""
        return any(self.record.scored(hashes) for hashes in self.study.plan.holdout_hashes)

    @property
    def evaluated(self) -> bool:
        """Whether the hold-out has judged the champion's operating point too."""
        return self.holdout is not None and self.holdout.rules.target == self.champion.rules.target

    @property
    def classes(self) -> list[str]:
        return list(self.champion.rules.class_order or self.study.plan.classes)

    @cached_property
    def words(self) -> dict[str, Words]:
        """For the champion, and then each baseline."""
        return words_of(self.champion.summary)

    @property
    def title(self) -> str:
        return next(iter(self.words.values())).title

    @property
    def ranked(self) -> list[Trial]:
        return ranked(self.trials)

    @property
    def winner(self) -> Trial | None:
        """``None`` only if its run was deleted for good."""
        return next((trial for trial in self.ranked if trial.number == self.champion.summary.trial), None)

    @cached_property
    def development(self) -> Assessment | None:
        """Of the out-of-fold predictions that the champion's rules were fitted on, if they can still be read."""
        plan = self.study.plan
        rules = self.champion.rules
        with suppress(DamagedArtifact):
            if self.winner:
                if rules.read_whole:
                    table = PredictionTable.from_csv(self.study.tracker.get(self.winner.run, rules.read_whole))
                else:
                    outputs, _ = model_out_of_fold(self.study, self.winner)
                    table = plan.outcome.table(plan.development, outputs, {"fold": plan.folds.tolist()})
                table = with_decisions(table, rules.calibration, rules.operating_point) if rules.calibration else table
                return Assessment(table.in_order(self.classes), rules.operating_point, graded=bool(rules.class_order))
        return None

    def by_subgroup(self, assessment: Assessment, external: Columns | None = None) -> dict[str, dict[str, Assessment]]:
        """By column and group. A measurement is cut at the development patients' thirds, whoever is scored."""
        found, plan = {}, self.study.plan
        for name, column in self.choices.subgroups.items():
            values = [column.get(enrolled.id, "") for enrolled in plan.development]
            codes = name.casefold() == (plan.options.folds_by or "").casefold() or values == [
                m.site for m in plan.development
            ]
            cuts = Thirds() if codes else Thirds.of(values)
            found[name] = assessment.by_group(grouped(column if external is None else external.get(name, {}), cuts))
        return found

    def result_of(self, look: Look) -> LookResult:
        """A finished look's. One that was interrupted and finished later may be of an earlier champion."""
        for result in self.looks:
            if result.stored.look.id == look.id:
                return result
        stored = read_look(self.study, look)
        assert stored is not None
        return _result(self.study, self.champion, stored)


def gather(study: StoredStudy, version: int | None = None) -> StudyResults:
    """Of the champion, or of an earlier ``version``."""
    plan, champion, record = study.plan, require_champion(study, version), Record.read(study.tracker)
    looks = record.looks_around(plan)
    of_champion = [look for look in looks if (look.study_id, look.trial) == (plan.id, champion.summary.trial)]
    # Of the looks at the same patients the last counts, and one at the champion's operating point before any other.
    of_champion.sort(key=lambda look: _rules_of(study, look).target == champion.rules.target)
    latest = {(look.level, *look.hashes): stored for look in of_champion if (stored := read_look(study, look))}
    results = [_result(study, champion, stored) for stored in sorted(latest.values(), key=lambda s: s.look.number)]
    others = record.studies_of(enrolled.hashes for enrolled in plan.patients)
    return StudyResults(
        study,
        champion,
        DecisionOptions.of(study),
        record,
        stored_trials(study),
        holdout=next((result for result in results if result.stored.look.level == "holdout"), None),
        externals=[result for result in results if result.stored.look.level == "external"],
        other_looks=[look for look in looks if all(look is not result.stored.look for result in results)],
        other_studies=[split.study for split in others if split.study_id != plan.id],
    )


def _rules_of(study: StoredStudy, look: Look) -> VersionRules:
    version = find_champion(study, look.version)
    return version.rules if version else VersionRules()


def _result(study: StoredStudy, champion: Champion, stored: StoredLook) -> LookResult:
    order, rules = champion.rules.class_order, _rules_of(study, stored.look)
    table = stored.table.in_order(order or study.plan.classes)
    others = {name: other.in_order(table.classes).probabilities for name, other in stored.baselines.items()}
    fresh = np.array(table.extras["scored_before"]) == "False"
    return LookResult(
        stored,
        rules,
        Assessment(table, rules.operating_point, graded=bool(order)),
        latest_amendment(study, stored),
        baselines={name: evaluate(table.truth, other) for name, other in others.items()},
        differences={name: paired_differences(table.truth, table.probabilities, p) for name, p in others.items()},
        p_value=permutation_p(table.truth, table.probabilities, of=study.plan.maximises.key),
        never_scored=evaluate(table.truth[fresh], table.probabilities[fresh]) if 0 < fresh.sum() < len(fresh) else None,
        words=words_of(champion.summary),
        objective=study.plan.maximises,
    )
