"""The plain sentences that a report opens with. Each claim is made only where its test is passed."""

import math
from collections.abc import Mapping

from raamil.cohort.findings import Kind
from raamil.members.regressions import Majority
from raamil.nn.settings import TrainingSettings
from raamil.stats.intervals import Estimate
from raamil.stats.objectives import AUC, F1
from search.models.cv_summary import ONE_FOLDS_MODEL, interval, p_in_words
from search.reporting.decision_sentences import about_the_champion, about_the_look, about_the_shift
from search.reporting.model_words import member_words, series
from search.reporting.pointing_sentences import about_pointing
from search.reporting.study_results import LookResult, StudyResults
from search.study.presets import PAPER
from search.tuning.scout import NO_SCALE

SIGNIFICANCE = 0.05
_CHANCE = Majority.words(TrainingSettings()).phrase


def opening(results: StudyResults) -> list[str]:
    return [
        *caveats(results),
        *(look_sentences(results.holdout) if results.holdout else [not_evaluated(results)]),
        *(_external_result(look) for look in results.looks if look.stored.look.level == "external"),
        *about_the_champion(results),
        *about_pointing(results),
        _cross_validated(results),
        *about_the_search(results),
    ]


def _external_result(result: LookResult) -> str:
    """An external cohort's own section has the rest."""
    return " ".join([*headline_sentences(result), *about_the_shift(result.stored.details["shift"], "they")])


def caveats(results: StudyResults) -> list[str]:
    sentences = []
    if results.study.plan.synthetic:
        sentences.append(
            "These figures come from a synthetic cohort of drawn cells, and say nothing about real smears."
        )
    if results.study.departures:
        sentences.append("An earlier release made this study, and today's rules would have made it otherwise.")
    elif not results.study.plan.cohort_stamp:
        sentences.append("An earlier release made this study. Today's may read its cohort, or split it, otherwise.")
    return sentences


def choices_made(results: StudyResults) -> str:
    """What the corrected figure is corrected for."""
    plan = results.study.plan
    return series([*(["scale"] if plan.scout else []), "epoch", "trial", *(["weights"] if plan.learnt else [])])


def _cross_validated(results: StudyResults) -> str:
    summary = results.champion.summary
    count = summary.complete_trials
    which = "The one complete trial" if count == 1 else f"The best of {count} complete trials"
    if summary.weights:
        which += ", blended with the other members,"
    return (
        f"{which} had a cross-validated {results.study.plan.maximises.name} of {summary.result.mean:.3f}. "
        f"Corrected for choosing the best {choices_made(results)}, that is {interval(summary.corrected)}. "
        f"{ONE_FOLDS_MODEL}"
    )


def about_the_search(results: StudyResults) -> list[str]:
    summary, scout, sentences = results.champion.summary, results.study.plan.scout, []
    if scout and not any(scale.skilled for scale in scout):
        sentences.append(NO_SCALE)
    if summary.complete_trials > 1 and summary.trial == summary.first_trial:
        sentences.append(f"The search gained nothing over trial {summary.trial}, which stayed the best.")
    elif summary.complete_trials > 1 and summary.gain is not None:
        sentences.append(gain_sentence(summary.gain, summary.first_trial))
    return sentences + _pointer_to_auto(results)


def about_more_patients(results: StudyResults) -> list[str]:
    plan, curve = results.study.plan, results.champion.summary.curve
    if curve is None:
        return []
    step = (
        f"From {curve.patients[-2]} to {curve.patients[-1]} training patients, the {plan.maximises.name} of "
        f"{member_words(curve.member).phrase} changed by {interval(curve.last_gain, '+')}"
    )
    verdict = (
        "still rising, and more patients would probably help"
        if curve.last_gain.low > 0
        else "not shown to be still rising"
    )
    return [
        f"{step}. So the curve is {verdict}. It does not tell what score more patients would give.",
        f"To halve the width of the hold-out's intervals takes about four times its patients: {4 * len(plan.holdout)}.",
    ]


def gain_sentence(gain: Estimate, first_trial: int) -> str:
    difference = f"over trial {first_trial}: corrected, the difference is {interval(gain, '+')}."
    if gain.low > 0:
        return f"The search gained {difference}"
    return f"The search gained nothing{' that can be shown' if gain.value > 0 else ''} {difference}"


def _pointer_to_auto(results: StudyResults) -> list[str]:
    plan, (best, *baselines) = results.study.plan, results.champion.summary.rows
    if plan.preset != PAPER:
        return []
    reasons = []
    if any(warning.kind is Kind.SHRUNK for warning in plan.warnings):
        reasons.append("its images were shrunk")
    if any(row.main.corrected.value >= best.main.corrected.value for row in baselines):
        reasons.append("a baseline did as well")
    return [f"Since {' and '.join(reasons)}, a new study with --preset auto may do better."] if reasons else []


def not_evaluated(results: StudyResults) -> str:
    version, wanted = (results.champion.version, (results.study.plan.id, results.champion.summary.trial, "holdout"))
    for look in reversed(results.other_looks):
        if (look.study_id, look.trial, look.level) == wanted:
            fate = "has since been deleted for good" if look.figures else "was interrupted"
            return f"Version {version} had look {look.number} at the hold-out, which {fate}. No skill is claimed here."
    return (
        f"The champion, version {version}, is not evaluated on the hold-out, so nothing is claimed about its skill "
        "or how it compares with the baselines."
    )


def headline_sentences(result: LookResult) -> list[str]:
    look, overall = result.stored.look, result.figures.overall
    who = f"{len(look.scored_before)} {'hold-out' if look.level == 'holdout' else 'external'} patients"
    return [
        f"On {who}, version {look.version} of the model has a weighted F1 of {interval(overall['weighted_f1'])} "
        f"and an accuracy of {interval(overall['accuracy'])}.",
        *([f"Its AUC is {interval(overall['roc_auc'])}."] if result.objective is AUC else []),
        *about_the_test(result),
    ]


def about_the_test(result: LookResult) -> list[str]:
    look, sentences = result.stored.look, [skill_sentence(result.p_value)]
    if repeats := sum(look.scored_before):
        sentences.append(
            f"This is look {look.number}: {repeats} of these patients were scored before, so it is not a fresh test."
        )
    return sentences


def against_the_baselines(result: LookResult, most_figures: float = math.inf) -> list[str]:
    """Beside more baselines than ``most_figures``, only the verdicts are given."""
    gaps = {
        result.words[name].phrase: by_metric[result.objective.key] for name, by_metric in result.differences.items()
    }
    sentences = comparison_sentences(gaps, result.p_value, result.objective.name, len(gaps) <= most_figures)
    if trained := sum(result.stored.look.trained_before):
        sentences.append(f"An earlier study trained on {trained} of these patients.")
    return sentences


def look_sentences(result: LookResult) -> list[str]:
    return [*headline_sentences(result), *against_the_baselines(result), *about_the_look(result)]


def skill_sentence(p_value: float) -> str:
    test = f"permutation test of its own predictions, {p_in_words(p_value)}"
    if p_value < SIGNIFICANCE:
        return f"That is better than chance ({test})."
    return f"No skill is shown: guessing could do as well ({test})."


def comparison_sentences(
    differences: Mapping[str, Estimate], p_value: float, figure: str = F1.name, with_gaps: bool = True
) -> list[str]:
    """``differences`` are by each baseline's phrase. A win or a loss needs a paired interval that excludes zero."""
    verdicts: dict[str, list[str]] = {"beat": [], "was worse than": [], "cannot be told apart from": []}
    hollow = []
    for name, gap in differences.items():
        verdict = "beat" if gap.low > 0 else "was worse than" if gap.high < 0 else "cannot be told apart from"
        rival = f"{name} ({gap.value:+.2f}, interval {gap.low:+.2f} to {gap.high:+.2f})" if with_gaps else name
        if verdict == "beat" and name == _CHANCE and p_value >= SIGNIFICANCE:
            hollow.append(f"Its lead over {rival} says nothing, since random guessing has one too.")
        else:
            verdicts[verdict].append(rival)
    stated = [f"On {figure} it {verdict} {series(names)}." for verdict, names in verdicts.items() if names]
    return stated + hollow
