"""What may be claimed of a study of any outcome, as values. ``templates/claims.txt`` words them."""

from collections import defaultdict
from collections.abc import Sequence

from raamil.cohort.findings import Kind
from raamil.members.regressions import Majority
from raamil.selection.learning_curve import LearningCurve
from raamil.stats import group_shift
from raamil.stats.intervals import Estimate
from search.holdout.record import Look
from search.reporting.study_results import LookResult, StudyResults
from search.study.plan import Plan
from search.study.presets import PAPER

SIGNIFICANCE = 0.05
NOTABLE_FALL = 0.05
_SHORTCUTS = (Kind.SHORTCUT_BY_SITE, Kind.SHORTCUT_BY_SIZE, Kind.SHORTCUT_BY_COLOUR, Kind.SHORTCUT_BY_COLUMN)


def skilled(p_value: float) -> bool:
    return p_value < SIGNIFICANCE


def shifted(p_value: float | None) -> bool:
    return p_value is not None and p_value < group_shift.SIGNIFICANCE


def standing(baseline: str, gap: Estimate, p_value: float) -> str:
    """A win or a loss needs a paired interval that excludes zero. Guessing beats the majority class too."""
    if gap.low > 0:
        return "hollow" if baseline == Majority.name and not skilled(p_value) else "won"
    return "lost" if gap.high < 0 else "tied"


def standings(look: LookResult) -> dict[str, list[str]]:
    """The baselines' phrases, by how the model stands against them."""
    found = defaultdict(list)
    for name, gaps in look.differences.items():
        found[standing(name, gaps[look.objective.key], look.p_value)].append(look.words[name].phrase)
    return found


def against_baselines(results: StudyResults) -> dict[str, Estimate]:
    """The objective by title, the model's first: at the leading look, or else cross-validated and corrected."""
    summary = results.champion.summary
    if look := results.leading_look:
        return {look.words[name].title: each.overall[summary.objective] for name, each in look.models.items()}
    return {results.words[row.model].title: row.figures[summary.objective].corrected for row in summary.rows}


def fall(results: StudyResults, look: LookResult) -> str | None:
    """The metric that fell furthest from its corrected figure to the look's, if any fell notably."""
    figures = results.champion.summary.rows[0].figures
    falls = {key: each.corrected.value - look.overall[key].value for key, each in figures.items()}
    return max((key for key in falls if falls[key] >= NOTABLE_FALL), key=falls.__getitem__, default=None)


def shortcuts(results: StudyResults) -> list[Kind]:
    found = {finding.kind for finding in results.study.plan.warnings}
    return [kind for kind in _SHORTCUTS if kind in found]


def unseen_sites(plan: Plan) -> int:
    """How many sites the hold-out has, if each patient has one and none is a development patient's."""
    tested = {patient.site for patient in plan.holdout}
    developed = {patient.site for patient in plan.development}
    return len(tested) if all(tested | developed) and tested.isdisjoint(developed) else 0


def groups_straddle(plan: Plan) -> bool:
    return any(finding.kind is Kind.GROUPS_ON_BOTH_SIDES for finding in plan.warnings)


def unseen_column(plan: Plan) -> str | None:
    """A column, such as the site, in which the hold-out shares no value with the development patients."""
    if unseen_sites(plan):
        return "site"
    return None if groups_straddle(plan) else plan.options.folds_by


def reasons_for_auto(results: StudyResults) -> list[str]:
    plan = results.study.plan
    best, *baselines = (row.main.corrected.value for row in results.champion.summary.rows)
    reasons = {
        "shrunk": any(warning.kind is Kind.SHRUNK for warning in plan.warnings),
        "matched": any(baseline >= best for baseline in baselines),
    }
    return [reason for reason, holds in reasons.items() if holds and plan.options.preset == PAPER]


def lost_look(results: StudyResults) -> Look | None:
    """The last look at the champion's hold-out, where it was interrupted or deleted."""
    wanted = (results.study.plan.id, results.champion.summary.trial, "holdout")
    return next((one for one in reversed(results.other_looks) if (one.study_id, one.trial, one.level) == wanted), None)


def recorded(look: Look, keys: Sequence[str]) -> list[float | str]:
    """Another study of these patients may have another outcome, and so other figures."""
    return [look.figures.get(key, "–" if look.figures else "unfinished") for key in keys]


def _above_guessing(results: StudyResults, cross_validated: Estimate) -> bool:
    summary = results.champion.summary
    guessing = next(row for row in summary.rows if row.model == Majority.name)
    return cross_validated.low > guessing.figures[summary.objective].corrected.high


def more_patients_help(results: StudyResults, curve: LearningCurve) -> bool:
    """A curve that ends no higher than guessing has risen by luck."""
    return curve.last_gain.low > 0 and _above_guessing(results, curve.scores[-1])


def next_step(results: StudyResults) -> str:
    """A test that shows no skill may just be too small, where cross-validation shows some."""
    if results.study.trials_judged < results.study.request.trials:
        return "resume"
    if results.leading_look and not skilled(results.leading_look.p_value):
        return "enlarge" if _above_guessing(results, results.champion.summary.corrected) else "rethink"
    if not results.evaluated:
        return "evaluate"
    if not results.externals:
        return "validate"
    last = results.externals[-1]
    return "retrain" if fall(results, last) or not skilled(last.p_value) else "publish"
