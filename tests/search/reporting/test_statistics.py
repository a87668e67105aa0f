from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from markupsafe import escape

from raamil.cohort.manifest import Manifest, Row, Why
from raamil.cohort.manifest_file import manifest_csv
from raamil.outcomes.class_assessment import ClassAssessment
from raamil.outcomes.classes import Classes
from raamil.outcomes.disparities import Disparity, Gap
from raamil.outcomes.table import PredictionTable
from raamil.stats.operating_point import OperatingPoint, Target
from raamil.tables.covariates import Covariate
from search.reporting.characteristics import Count, exclusions
from search.reporting.kinds.classes import conditions
from search.reporting.rendering import plain_text

POINT = OperatingPoint(Target(("B", "C"), 0.9), 0.5, 10)


def assessed(labels, classes="ABC", **rules):
    """Everyone's calibrated probabilities are 0.1, 0.2 and so on, by class."""
    extras = {f"calibrated_{name}": [number / 10] * len(labels) for number, name in enumerate(classes, 1)}
    raw = np.full((len(labels), len(classes)), 1 / len(classes))
    return ClassAssessment(PredictionTable(Classes(list(classes)), list(labels), list(labels), raw, extras), **rules)


def test_the_classes_to_refer_are_one_condition_with_their_calibrated_risk():
    ((name, risks),) = conditions(assessed("ABC", point=POINT), Counter()).items()
    assert (name, risks.positive.tolist()) == ("B or C", [False, True, True])
    assert risks.risk == pytest.approx(0.5)


def test_of_two_classes_the_condition_is_the_worse_grade_or_the_rarer():
    assert list(conditions(assessed("AB", "AB"), Counter("ABB"))) == ["A"]
    assert list(conditions(assessed("AB", "AB", graded=True), Counter("ABB"))) == ["B"]


def test_a_class_that_nobody_or_everybody_has_is_not_plotted():
    assert list(conditions(assessed("AC"), Counter())) == ["A", "C"]
    assert not conditions(assessed("AA"), Counter())


@pytest.mark.parametrize(
    ("disparity", "sentence"),
    [
        (Disparity(Gap("site", "<b>", "A", 1, 8, 9, 0), True), "site is &lt;b&gt;: it found 1 of 9 patients with A"),
        (Disparity(Gap("site", "x", True, 1, 8, 9, 0), True), "referred 1 of 9 patients with B or C there, against 9"),
        (Disparity(Gap("site", "x", False, 1, 8, 9, 0), True), "cleared 1 of 9 patients without B or C"),
        (Disparity(None, True), "too small to tell"),
        (Disparity(None, False), "not shown to do worse"),
    ],
)
def test_one_sentence_says_whether_a_subgroup_is_worse(disparity, sentence):
    said = plain_text(Classes([])).globals["outcome"]["disparity"](disparity, assessed("ABC", point=POINT))
    assert sentence in escape(said)
    assert said.count(".") == 1


def test_exclusions_count_each_file_and_each_lost_patient_once_and_name_nobody():
    owners = [("a", ""), ("a", Why.MASK), ("b", Why.NO_DIAGNOSIS), ("b", Why.NO_DIAGNOSIS), ("", Why.NO_PATIENT)]
    owners.append(("é", "Mrs Smith withdrew"))
    rows = [Row(Path(f"{number}.png"), patient, why=why) for number, (patient, why) in enumerate(owners)]
    assert exclusions(manifest_csv(Manifest(rows))) == {
        "mask": Count(0, 1),
        "no diagnosis": Count(1, 2),
        "no patient": Count(0, 1),
        "left out by hand": Count(1, 1),
    }


def test_each_number_of_a_covariate_has_a_term():
    stage = Covariate.of("stage", list("123") * 3)
    assert dict(zip(stage.terms, stage.encoded("2")[0], strict=True)) == {
        "stage": 2,
        "stage: 1": 0,
        "stage: 2": 1,
        "stage: 3": 0,
    }
