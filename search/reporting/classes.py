"""What is claimed and drawn of a study of classes. ``classes.txt`` words it, and ``look.html`` lays it out."""

from collections import Counter
from typing import Any

import numpy as np

from raamil.members.regressions import Majority
from raamil.stats.assessment import Assessment
from raamil.stats.disparities import disparity
from raamil.stats.intervals import Estimate, balanced_figures
from raamil.stats.risks import Risks
from raamil.stats.subgroups import grouped
from search.figures import result_figures
from search.reporting.study_results import LookResult, StudyResults

NEARLY_EVERYONE = 0.2
"""A specificity below this clears too few to matter."""


def headline(assessment: Assessment) -> dict[str, Estimate]:
    """The few figures to quote. They go by the threshold if there is one, and else by the likeliest class."""
    figures = assessment.figures.overall | assessment.estimates
    if assessment.point:
        keys = ["referral_sensitivity", "referral_specificity", "roc_auc"]
    else:
        keys = ["accuracy", "quadratic_kappa" if assessment.graded else "weighted_f1", "roc_auc"]
    return {key: figures[key] for key in keys}


def refers_nearly_everyone(assessment: Assessment) -> bool:
    return assessment.referrals is not None and assessment.referrals.figures["specificity"].value < NEARLY_EVERYONE


def look_values(results: StudyResults, result: LookResult) -> dict[str, Any]:
    """What ``look.html`` and ``statistics.html`` know as ``look``."""
    stored, assessment, synthetic = result.stored, result.assessment, results.study.plan.synthetic
    table = assessment.table
    examples = stored.details["examples"]
    names = [image["thumbnail"] for example in examples for image in example["images"]]
    thumbnails = {name: results.study.tracker.get(stored.run, name) for name in names}
    external = stored.details["subgroups"] if stored.look.level == "external" else None
    subgroups = results.by_subgroup(assessment, external)
    sites = dict(zip(table.ids, map(str, table.extras["site"]), strict=True))
    adds_sites = any(sites.values()) and "site" not in map(str.lower, subgroups)
    by_site = {"site": assessment.by_group(grouped(sites))} if adds_sites else {}
    model = results.champion.summary.rows[0].model
    figures = {model: result.figures, **result.baselines}
    tables = {model: table} | {name: other.in_order(table.classes) for name, other in stored.baselines.items()}
    development = Counter(patient.label for patient in results.study.plan.development)
    risks = conditions(assessment, development)
    roc = None
    if len(table.classes) == len(set(table.labels)) == 2:
        positive = _positive_classes(assessment, development)[0][0]
        column = table.classes.index(positive)
        curves = {
            results.words[name].title: (each.probabilities[:, column], figures[name].overall["roc_auc"])
            for name, each in tables.items()
            if name != Majority.name
        }
        referred = assessment.referred if assessment.point else None
        roc = result_figures.roc_of_two(table.truth == column, positive, curves, referred, synthetic)
    return {
        "models": figures,
        "model_names": [results.words[name].title for name in figures],
        "balanced": {name: balanced_figures(table.truth, each.probabilities) for name, each in tables.items()},
        "subgroups": subgroups,
        "by_site": by_site,
        "disparity": disparity(subgroups | by_site),
        "conditions": risks,
        "calibration_plot": risks and result_figures.calibration_plot(risks, synthetic),
        "decision_curve": risks and result_figures.decision_curve(risks, synthetic),
        "confusion": result_figures.confusion(result.figures.confusion, table.classes, synthetic),
        "curves": result_figures.curves(table, synthetic),
        "confidence": None if assessment.point else result_figures.confidence(table, synthetic),
        "examples": examples,
        "examples_figure": examples and result_figures.examples(examples, thumbnails, synthetic),
        "roc": roc,
    }


def _positive_classes(assessment: Assessment, development: Counter[str]) -> list[tuple[str, ...]]:
    """The classes to refer, together; of two classes the worse grade or the rarer; or else each against the rest."""
    classes = assessment.table.classes
    if assessment.point:
        return [assessment.point.target.positive]
    if len(classes) == 2:
        return [(classes[-1] if assessment.graded else development.most_common()[-1][0],)]
    return [(name,) for name in classes]


def conditions(assessment: Assessment, development: Counter[str]) -> dict[str, Risks]:
    """The risks of the positive classes, where some of these patients have them and some do not."""
    table = assessment.table
    probabilities = table.probabilities if assessment.calibrated is None else assessment.calibrated
    found = {}
    for names in _positive_classes(assessment, development):
        chosen = np.array([name in names for name in table.classes])
        positive = chosen[table.truth]
        if positive.any() and not positive.all():
            found[" or ".join(names)] = Risks(positive, probabilities[:, chosen].sum(axis=1))
    return found
