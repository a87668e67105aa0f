import numpy as np
import pytest
from markupsafe import escape

from raamil.members.regressions import Majority
from raamil.outcomes.class_assessment import ClassAssessment
from raamil.outcomes.classes import Classes
from raamil.outcomes.table import PredictionTable
from raamil.stats.intervals import Estimate
from raamil.stats.operating_point import OperatingPoint, Target
from search.reporting import claims
from search.reporting.rendering import plain_text

outcome = plain_text(Classes([])).globals["outcome"]
ILL = "<b>APL</b>"


def assessed(point=None, **extras):
    """The likeliest class is right for only one of the three who are ill."""
    risks = np.array([0.9, 0.4, 0.3, 0.35, 0.1])
    probabilities = np.column_stack([risks, 1 - risks])
    table = PredictionTable(Classes([ILL, "other"]), list("vwxyz"), [ILL] * 3 + ["other"] * 2, probabilities, extras)
    return ClassAssessment(table, point)


@pytest.fixture
def referring():
    return assessed(OperatingPoint(Target((ILL,), 0.9), 0.2, 20), refer=[True, True, True, True, False])


def test_skill_is_claimed_only_with_evidence():
    assert claims.skilled(0.049)
    assert not claims.skilled(0.05)


@pytest.mark.parametrize(
    ("baseline", "gap", "p_value", "expected"),
    [
        ("vanilla", Estimate(0.2, 0.0, 0.4), 0.01, "tied"),
        ("logistic", Estimate(-0.2, -0.3, -0.1), 0.01, "lost"),
        (Majority.name, Estimate(0.3, 0.1, 0.5), 0.01, "won"),
        (Majority.name, Estimate(0.3, 0.1, 0.5), 0.2, "hollow"),
    ],
)
def test_a_win_is_claimed_only_with_evidence(baseline, gap, p_value, expected):
    assert claims.standing(baseline, gap, p_value) == expected


def test_the_verdict_counts_patients_by_the_threshold_if_there_is_one(referring):
    assert outcome["verdict"](referring) == f"it found 3 of 3 patients with {ILL}, and referred 1 of 2 without"
    assert outcome["verdict"](assessed()) == "it gave the right diagnosis for 3 of 5 patients"


def test_a_class_that_the_threshold_finds_is_not_called_missed(referring):
    assert outcome["weakness"](assessed()) == f"It missed 2 of 3 with {ILL}."
    assert outcome["weakness"](referring) == ""


def test_a_page_escapes_the_class_names_in_a_claim(referring):
    assert "<b>" not in escape(outcome["verdict"](referring))


def test_a_label_to_check_has_the_probabilities_that_gave_its_prediction():
    calibrated = {f"calibrated_{ILL}": [0.9, 0.7, 0.6, 0.6, 0.2], "calibrated_other": [0.1, 0.3, 0.4, 0.4, 0.8]}
    wrong = assessed(**calibrated).disagreements()
    assert [(each.for_label, each.for_prediction) for each in wrong] == [(0.3, 0.7), (0.4, 0.6)]
