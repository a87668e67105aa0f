"""What is claimed and drawn of a study of classes. ``classes.txt`` words it, and ``look.html`` lays it out."""

from collections import Counter
from typing import Any

import numpy as np

from raamil.members.regressions import Majority
from raamil.stats.assessment import Assessment
from raamil.stats.intervals import Estimate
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


def mostly_missed(assessment: Assessment) -> dict[str, tuple[int, int]]:
    """The classes of which under half are found, by the same rule: how many were, and of how many."""
    if assessment.point is None:
        return assessment.weak_classes
    referred = np.array(assessment.table.extras["refer"], str) == "True"
    labels = np.array(assessment.table.labels)
    by_class = {name: referred[labels == name] for name in assessment.point.target.positive}
    return {name: (int(found.sum()), len(found)) for name, found in by_class.items() if 2 * found.sum() < len(found)}


def refers_nearly_everyone(assessment: Assessment) -> bool:
    return assessment.referrals is not None and assessment.referrals.figures["specificity"].value < NEARLY_EVERYONE


def look_values(results: StudyResults, result: LookResult) -> dict[str, Any]:
    stored, table, synthetic = result.stored, result.assessment.table, results.study.plan.synthetic
    examples = stored.details["examples"]
    names = [image["thumbnail"] for example in examples for image in example["images"]]
    thumbnails = {name: results.study.tracker.get(stored.run, name) for name in names}
    sites = dict(zip(table.ids, map(str, table.extras["site"]), strict=True))
    external = stored.details["subgroups"] if stored.look.level == "external" else None
    summary = results.champion.summary
    return {
        "models": {summary.rows[0].model: result.figures, **result.baselines},
        "model_names": [results.title, *(results.words[name].title for name in result.baselines)],
        "subgroups": results.by_subgroup(result.assessment, external),
        "sites": result.assessment.by_group(grouped(sites)) if any(sites.values()) else {},
        "confusion": result_figures.confusion(result.figures.confusion, table.classes, synthetic),
        "curves": result_figures.curves(table, synthetic),
        "confidence": None if result.assessment.point else result_figures.confidence(table, synthetic),
        "examples": examples,
        "examples_figure": examples and result_figures.examples(examples, thumbnails, synthetic),
        "roc": _roc(results, result) if len(table.classes) == len(set(table.labels)) == 2 else None,
    }


def _roc(results: StudyResults, result: LookResult) -> bytes:
    """The positive class is the one to refer, or the worse grade, or else the rarer among the development patients."""
    table, point, plan = result.assessment.table, result.rules.operating_point, results.study.plan
    rarer = Counter(patient.label for patient in plan.development).most_common()[-1][0]
    name = point.target.positive[0] if point else table.classes[-1] if result.assessment.graded else rarer
    column = table.classes.index(name)
    models = {results.title: (table.probabilities[:, column], result.figures.overall["roc_auc"])}
    for baseline, predictions in result.stored.baselines.items():
        if baseline != Majority.name:
            scores = predictions.in_order(table.classes).probabilities[:, column]
            models[result.words[baseline].title] = (scores, result.baselines[baseline].overall["roc_auc"])
    referred = np.array(table.extras["refer"]).astype(str) == "True" if point else None
    return result_figures.roc_of_two(table.truth == column, name, models, referred, plan.synthetic)
