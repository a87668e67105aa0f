"""The statistics of a look that a journal's reviewer asks for."""

from collections import Counter
from typing import Any

import numpy as np

from raamil.stats.assessment import Assessment
from raamil.stats.disparities import disparity
from raamil.stats.intervals import balanced_figures
from raamil.stats.risks import Risks
from raamil.stats.subgroups import grouped
from search.figures.reviewer_figures import calibration_plot, decision_curve
from search.reporting.study_results import LookResult, StudyResults


def look_statistics(results: StudyResults, result: LookResult) -> dict[str, Any]:
    """What ``statistics.html`` knows as ``statistics``."""
    assessment, stored, plan = result.assessment, result.stored, results.study.plan
    table = assessment.table
    models = {results.title: table}
    models |= {result.words[name].title: other.in_order(table.classes) for name, other in stored.baselines.items()}
    columns = results.by_subgroup(assessment, stored.details["subgroups"] if stored.look.level == "external" else None)
    if "site" not in map(str.lower, columns):
        columns["site"] = assessment.by_group(
            grouped(dict(zip(table.ids, map(str, table.extras["site"]), strict=True)))
        )
    risks = conditions(assessment, Counter(patient.label for patient in plan.development))
    return {
        "balanced": {title: balanced_figures(table.truth, each.probabilities) for title, each in models.items()},
        "disparity": disparity(columns),
        "conditions": risks,
        "calibration_plot": risks and calibration_plot(risks, plan.synthetic),
        "decision_curve": risks and decision_curve(risks, plan.synthetic),
    }


def conditions(assessment: Assessment, development: Counter[str]) -> dict[str, Risks]:
    """The classes to refer, together; of two classes the worse grade or the rarer; or else each against the rest."""
    table = assessment.table
    choices: list[tuple[str, ...]] = [(name,) for name in table.classes]
    if assessment.point:
        choices = [assessment.point.target.positive]
    elif len(choices) == 2:
        choices = [(table.classes[-1] if assessment.graded else development.most_common()[-1][0],)]
    probabilities = table.probabilities if assessment.calibrated is None else assessment.calibrated
    found = {}
    for names in choices:
        chosen = np.array([name in names for name in table.classes])
        positive = chosen[table.truth]
        if positive.any() and not positive.all():
            found[" or ".join(names)] = Risks(positive, probabilities[:, chosen].sum(axis=1))
    return found
