from types import SimpleNamespace

import numpy as np
import pytest

from raamil.outcomes.class_assessment import ClassAssessment
from raamil.outcomes.classes import Classes
from raamil.outcomes.table import PredictionTable
from raamil.stats.intervals import Estimate
from raamil.stats.subgroups import Thirds, grouped
from search.reporting.rendering import wording

say = wording(Classes([]))


@pytest.fixture
def assessment():
    probabilities = np.array([[0.9, 0.1], [0.4, 0.6], [0.7, 0.3], [0.95, 0.05], [0.2, 0.8]])
    return ClassAssessment(PredictionTable(Classes(["A", "B"]), list("vwxyz"), list("AABBB"), probabilities))


def test_weak_classes_are_found(assessment):
    assert assessment.weak_classes == {"B": (1, 3)}


def test_the_surest_disagreements_come_first(assessment):
    assert [each.patient for each in assessment.disagreements()] == ["y", "x", "w"]


def test_a_measurement_is_cut_into_thirds():
    ages = {f"p{age}": str(age) for age in range(40, 70)} | {"old": "90+", "unknown": ""}
    groups = grouped(ages, Thirds.of(ages.values()))
    sizes = {name: len(patients) for name, patients in groups.items()}
    assert sizes == {"under 50": 10, "50 to under 60": 10, "60 and over": 11, "(not given)": 1}


def test_codes_are_not_cut_into_thirds():
    assert Thirds.of(["1", "2", "3"] * 10).cuts == Thirds.of(f"{code:02}" for code in range(12)).cuts == ()


def test_patients_who_differ_as_a_group_are_given_the_next_step():
    assert "raamil evaluate --data), and then train again on both cohorts" in say["shift"](0.001, tested=False)
    assert "If it does, train again on both cohorts" in say["shift"](0.001)


@pytest.mark.parametrize(
    ("winner", "gain", "start"),
    [
        (3, Estimate(0.05, 0.01, 0.1), "The search gained over trial 1: the corrected figure changed by +0.050"),
        (3, Estimate(0.01, -0.02, 0.05), "The search gained nothing that can be shown over trial 1"),
        (1, Estimate(0.05, 0.01, 0.1), "The search gained nothing over trial 1, which stayed the best"),
    ],
)
def test_a_gain_by_the_search_is_claimed_only_with_evidence(winner, gain, start):
    assert say["gain"](SimpleNamespace(complete_trials=5, trial=winner, first_trial=1, gain=gain)).startswith(start)
