"""What is scored, claimed and drawn of a study of classes. ``classes.html`` words it and lays it out."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
from matplotlib.figure import Figure

from raamil.decisions import DecisionRules
from raamil.ensemble import Prediction
from raamil.members.regressions import Majority
from raamil.outcomes.class_assessment import ClassAssessment
from raamil.outcomes.disparities import disparity  # noqa: F401  The template calls it.
from raamil.outcomes.table import PredictionTable
from raamil.stats import intervals
from raamil.stats.intervals import Estimate
from raamil.stats.operating_point import OperatingPoint
from raamil.stats.pointing import Pointing
from raamil.stats.risks import Risks
from search.figures import class_figures as plots
from search.figures.style import short
from search.reporting.characteristics import clinical_weights, share
from search.reporting.exhibits import Cell, MeanAndSD
from search.reporting.model_words import percent
from search.reporting.review.verdicts import Verdict
from search.reporting.study_results import LookResult, StudyResults
from search.study.plan import Enrolled, Plan
from search.study.stored import StoredStudy

HEADINGS = {
    "accuracy": "Accuracy",
    "weighted_f1": "Weighted F1",
    "roc_auc": "Weighted ROC-AUC",
    "pr_auc": "Weighted PR-AUC",
}
NAMES = HEADINGS | {
    "roc_auc": "AUC",
    "referral_sensitivity": "Sensitivity",
    "referral_specificity": "Specificity",
    "quadratic_kappa": "Weighted kappa",
    "loss": "Log loss",
}
TAKES_ANSWERS = True
"""Whether the review page asks for marks and diagnoses."""
NEARLY_EVERYONE = 0.2
"""A specificity below this clears too few to matter."""


def headline(assessment: ClassAssessment) -> dict[str, Estimate]:
    """The few figures to quote. They go by the threshold if there is one, and else by the likeliest class."""
    figures = assessment.overall | assessment.estimates
    if assessment.point:
        keys = ["referral_sensitivity", "referral_specificity", "roc_auc"]
    else:
        keys = ["accuracy", "quadratic_kappa" if assessment.graded else "weighted_f1", "roc_auc"]
    return {key: figures[key] for key in keys}


def of_subgroup(group: ClassAssessment) -> dict[str, Cell]:
    """By heading."""
    if counts := group.referrals:
        return {
            "Positive": counts.caught + counts.missed,
            "Sensitivity": counts.figures["sensitivity"],
            "Specificity": counts.figures["specificity"],
        }
    return {HEADINGS[key]: group.overall[key] for key in ("accuracy", "roc_auc")}


def described(results: StudyResults, patients: Sequence[Enrolled]) -> dict[str, str]:
    """These patients' outcomes, as rows of the cohort's table."""
    counts = Counter(patient.label for patient in patients)
    return {name: share(counts[name], len(patients)) for name in names(results)}


def verdict(prediction: Prediction, rules: DecisionRules, model: Mapping[str, Any]) -> Verdict:
    """For a patient whose status is ok. ``model`` is the registered model's metadata."""
    calibrated = prediction.calibrated
    assert calibrated is not None
    if rules.operating_point:
        return _referral(prediction, rules.operating_point)
    if grades := model.get("class_order"):
        need = sum(grade * calibrated[name] for grade, name in enumerate(grades)) / len(grades)
    else:
        need = 1 - max(calibrated.values())
    label = prediction.label
    chance = calibrated[label]
    rival = max((name for name in calibrated if name != label), key=calibrated.__getitem__)
    reason = f"The probability of {label} is {percent(chance)}."
    if calibrated[rival] > chance:
        reason += (
            " The model's prediction weighs every diagnosis alike. Allowing for how common each was"
            f" among its own patients, {rival} is likelier, at {percent(calibrated[rival])}."
        )
    words = f"Suggests {label}" if round(chance, 2) > 0.5 else f"Unsure: {label} or {rival}"
    return Verdict(words, reason, "plain", need, percent(chance), chance)


def _referral(prediction: Prediction, point: OperatingPoint) -> Verdict:
    risk = prediction.risk
    assert risk is not None
    leans_positive = prediction.label in point.target.positive
    reason = f"The risk of {' or '.join(point.target.positive)} is {100 * risk:.3g}%, "
    if prediction.refer:
        reason += f"at or above the threshold of {100 * point.threshold:.3g}%."
        if not leans_positive:
            reason += f" The model leans to {prediction.label}, but the threshold is set low, to miss few."
        return Verdict("Refer", reason, "refer", risk, percent(risk), risk)
    reason += f"below the threshold of {100 * point.threshold:.3g}%."
    if leans_positive:
        reason += f" The model leans to {prediction.label}, but not enough to reach it."
    return Verdict("Not referred", reason, "plain", risk, percent(risk), risk)


# Only the template needs the rest.


def names(results: StudyResults) -> list[str]:
    return list(results.champion.rules.class_order or results.study.plan.classes)


def development_counts(plan: Plan) -> Counter[str]:
    return Counter(patient.label for patient in plan.development)


def by_class(results: StudyResults) -> list[list[Enrolled]]:
    """The test set is left out, so that nothing is learnt from its diagnoses."""
    return [[each for each in results.study.plan.development if each.label == name] for name in names(results)]


def balanced(table: PredictionTable) -> dict[str, Estimate]:
    return intervals.balanced_figures(table.truth, table.outputs)


def pointing(results: StudyResults, marks: str) -> dict[str, Mapping[str, Pointing]]:
    """For one kind of mark, by where it was measured and by member."""
    looked = results.holdout.stored.pointing if results.holdout else {}
    tables = {"in cross-validation": results.champion.summary.pointing, "in the test set": looked}
    return {where: table[marks] for where, table in tables.items() if marks in table}


def conditions(assessment: ClassAssessment, development: Counter[str]) -> dict[str, Risks]:
    """The risks of the positive classes, where some of these patients have them and some do not.

    They are the classes to refer, together; of two classes the worse grade or the rarer; or else each against the rest.
    """
    table = assessment.table
    groups: list[Sequence[str]] = [[name] for name in table.classes]
    if assessment.point:
        groups = [assessment.point.target.positive]
    elif len(table.classes) == 2:
        groups = [[table.classes[-1] if assessment.graded else development.most_common()[-1][0]]]
    probabilities = table.outputs if assessment.calibrated is None else assessment.calibrated
    found = {}
    for group in groups:
        chosen = np.array([name in group for name in table.classes])
        positive = chosen[table.truth]
        if positive.any() and not positive.all():
            found[" or ".join(group)] = Risks(positive, probabilities[:, chosen].sum(axis=1))
    return found


def certainty(assessment: ClassAssessment) -> dict[str, Risks]:
    """Whether the likeliest class is right, and its probability: before calibration, and after."""
    stages = {"Before calibration": assessment.table.outputs, "After": assessment.calibrated}
    truth = assessment.table.truth
    return {name: Risks(p.argmax(axis=1) == truth, p.max(axis=1)) for name, p in stages.items() if p is not None}


def accuracy_of_surest(assessment: ClassAssessment) -> list[Estimate]:
    """Of the one patient of whom the model is surest, then of two, and so on."""
    risks = certainty(assessment)["Before calibration"]
    hits = risks.positive[np.argsort(-risks.risk, kind="stable")].cumsum()
    return [intervals.wilson(right / kept, kept) for kept, right in enumerate(hits, 1)]


def roc_of_two(look: LookResult, positive: str) -> Figure:
    assessment = cast(ClassAssessment, look.assessment)
    table = assessment.table
    column = table.classes.index(positive)
    curves = {
        look.words[name].title: (each.table.outputs[:, column], each.overall["roc_auc"])
        for name, each in look.models.items()
        if name != Majority.name
    }
    referred = assessment.referred if assessment.point else None
    return plots.roc_of_two(table.truth == column, positive, curves, referred)


def titled(examples: Sequence[Mapping[str, Any]]) -> dict[str, Mapping[str, Any]]:
    found = {}
    for number, each in enumerate(examples, 1):
        called = "rightly" if each["label"] == each["prediction"] else short(each["prediction"], 16)
        found[f"({number}) {short(each['label'], 16)}, called {called}"] = each
    return found


def coefficients(study: StoredStudy, reference: str) -> dict[str, list[MeanAndSD]]:
    """Over the folds, by term: the log odds ratio of each other class against ``reference``."""
    column = study.plan.classes.index(reference)
    return {
        term: [MeanAndSD.of(folds - weights[column]) for folds in np.delete(weights, column, axis=0)]
        for term, weights in clinical_weights(study).items()
    }
