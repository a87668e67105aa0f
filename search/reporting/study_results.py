"""Everything that the report and the terminal say of a study, computed from what is stored."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from raamil.decisions import decision_columns
from raamil.members.member import Words
from raamil.outcomes.assessment import Assessment, assessed
from raamil.outcomes.table import PredictionTable
from raamil.stats.intervals import Estimate
from raamil.stats.subgroups import Thirds, grouped
from search.holdout.amendments import latest_amendment
from search.holdout.look_runs import StoredLook, read_look
from search.holdout.record import Look, Record
from search.models.registry import Champion, VersionRules, find_champion, require_champion
from search.reporting.model_words import words_of
from search.stores.tracking import DamagedArtifact
from search.study.choices import DecisionOptions
from search.study.stored import StoredStudy
from search.tuning.learnt_blend import model_out_of_fold
from search.tuning.trials import Trial, ranked, stored_trials

Subgroups = dict[str, dict[str, Assessment]]
"""By column and group."""


class LookResult:
    """One look at the champion's trial."""

    def __init__(
        self, study: StoredStudy, champion: Champion, stored: StoredLook, rules: VersionRules | None = None
    ) -> None:
        plan = study.plan
        self.stored = stored
        self.is_external = stored.look.level == "external"
        self.rules = rules or _rules_of(study, stored.look)
        """Those of the version that was scored."""
        self.assessment = assessed(stored.table, champion.rules.class_order, self.rules.operating_point)
        self.amendment = latest_amendment(study, stored)
        self.words = words_of(champion.summary, type(plan.outcome))
        self.objective = plan.maximises
        self.p_value = self.assessment.p_value(self.objective)
        self.models = {champion.summary.rows[0].model: self.assessment}
        """The champion, and then the baselines."""
        self.differences: dict[str, dict[str, Estimate]] = {}
        """The champion minus each baseline, by metric."""
        for name, table in stored.baselines.items():
            self.models[name] = assessed(table, champion.rules.class_order)
            self.differences[name] = self.assessment.minus(self.models[name])

    @property
    def overall(self) -> dict[str, Estimate]:
        return self.assessment.overall

    @property
    def never_scored(self) -> dict[str, Assessment]:
        """The patients whom no earlier look had scored, if they are some but not all."""
        groups = self.by_column("scored_before")
        return {"Never scored before": groups["False"]} if len(groups) > 1 else {}

    def by_column(self, name: str) -> dict[str, Assessment]:
        table = self.assessment.table
        return self.assessment.by_group(grouped(dict(zip(table.ids, map(str, table.extras[name]), strict=True))))

    @cached_property
    def amended(self) -> Assessment | None:
        """The same predictions, against the corrected labels."""
        if self.amendment is None:
            return None
        return replace(self.assessment, table=self.amendment.applied(self.assessment.table))

    @property
    def title(self) -> str:
        cohort = f'External cohort "{self.stored.details["cohort"]}"' if self.is_external else "Test set"
        return f"{cohort}, look {self.stored.look.number}"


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

    @cached_property
    def words(self) -> dict[str, Words]:
        """For the champion, and then each baseline."""
        return words_of(self.champion.summary, type(self.study.plan.outcome))

    @property
    def title(self) -> str:
        return next(iter(self.words.values())).title

    @property
    def states(self) -> Counter[str]:
        """How many trials are in each."""
        return Counter(str(trial.state) for trial in self.trials)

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
        if self.winner is None:
            return None
        plan = self.study.plan
        rules = self.champion.rules
        with suppress(DamagedArtifact):
            if rules.read_whole:
                content = self.study.tracker.get(self.winner.run, rules.read_whole)
                table = PredictionTable.from_csv(plan.outcome, content)
            else:
                outputs, _ = model_out_of_fold(self.study, self.winner)
                table = plan.outcome.table(plan.development, outputs, {"fold": plan.folds.tolist()})
            if rules.calibration:
                decided = decision_columns(table.classes, table.outputs, rules.calibration, rules.operating_point)
                table = replace(table, extras={**table.extras, **decided})
            return assessed(table, rules.class_order, rules.operating_point)
        return None

    def subgroups(self, assessment: Assessment, look: LookResult | None = None) -> Subgroups:
        """A measurement is cut at the development patients' thirds, whoever is scored."""
        plan = self.study.plan
        sites = [patient.site for patient in plan.development]
        found = {}
        for name, column in self.choices.subgroups.items():
            values = [column.get(patient.id, "") for patient in plan.development]
            are_codes = name.casefold() == (plan.options.folds_by or "").casefold() or values == sites
            scored = look.stored.details["subgroups"].get(name, {}) if look and look.is_external else column
            found[name] = assessment.by_group(grouped(scored, Thirds() if are_codes else Thirds.of(values)))
        return found

    def by_site(self, look: LookResult) -> Subgroups:
        """Where the patients have sites, and ``--subgroups`` does not name them."""
        is_named = "site" in map(str.lower, self.choices.subgroups)
        return {"site": look.by_column("site")} if any(look.stored.table.extras["site"]) and not is_named else {}

    def thumbnails(self, look: LookResult) -> dict[str, bytes]:
        names = [image["thumbnail"] for example in look.stored.details["examples"] for image in example["images"]]
        return {name: self.study.tracker.get(look.stored.run, name) for name in names}

    def result_of(self, look: Look) -> LookResult:
        """A finished look's. One that was interrupted and finished later may be of an earlier champion."""
        for result in self.looks:
            if result.stored.look.id == look.id:
                return result
        stored = read_look(self.study, look)
        assert stored is not None
        return LookResult(self.study, self.champion, stored)


def gather(study: StoredStudy, version: int | None = None) -> StudyResults:
    """Of the champion, or of an earlier ``version``."""
    plan = study.plan
    champion = require_champion(study, version)
    record = Record.read(study.tracker)
    looks = record.looks_around(plan)
    of_champion = [look for look in looks if (look.study_id, look.trial) == (plan.id, champion.summary.trial)]
    # Of the looks at the same patients the last counts, and one at the champion's operating point before any other.
    of_champion.sort(key=lambda look: _rules_of(study, look).target == champion.rules.target)
    latest = {(look.level, *look.hashes): stored for look in of_champion if (stored := read_look(study, look))}
    results = [LookResult(study, champion, stored) for stored in sorted(latest.values(), key=lambda s: s.look.number)]
    others = record.studies_of(enrolled.hashes for enrolled in plan.patients)
    return StudyResults(
        study,
        champion,
        DecisionOptions.of(study),
        record,
        stored_trials(study),
        holdout=next((result for result in results if not result.is_external), None),
        externals=[result for result in results if result.is_external],
        other_looks=[look for look in looks if all(look is not result.stored.look for result in results)],
        other_studies=[split.study for split in others if split.study_id != plan.id],
    )


def _rules_of(study: StoredStudy, look: Look) -> VersionRules:
    version = find_champion(study, look.version)
    return version.rules if version else VersionRules()
