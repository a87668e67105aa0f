import subprocess
import sys

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import brier_score_loss, cohen_kappa_score, log_loss

from raamil.decisions import DecisionRules, Readings
from raamil.errors import InputError
from raamil.outcomes.classes import Classes
from raamil.stats.calibration import Calibration, probability_scores
from raamil.stats.familiarity import MOST_LEVERAGE, Familiarity, Spread
from raamil.stats.intervals import quadratic_kappa
from raamil.stats.operating_point import OperatingPoint, Referrals, Target


def bent(patients, seed=0):
    """Labels, their true probabilities, and those as a timid model with class weights would give them."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(size=(patients, 3)) * 2 + [1, 0, -1]
    truth = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return truth, softmax(logits, axis=1), softmax((logits - [1, 0, -1]) / 3, axis=1)


def tissue(patients, seed, width=96):
    """Vectors that vary mostly along a few directions, as mean tokens do."""
    directions, rng = np.random.default_rng(99).normal(size=(6, width)), np.random.default_rng(seed)
    return rng.normal(size=(patients, 6)) @ directions + 0.5 * rng.normal(size=(patients, width))


def fitted(target=None):
    truth, _, probabilities = bent(120)
    readings = Readings(probabilities, tissue(120, 0), np.full(120, 80), np.arange(120) % 5)
    return DecisionRules.fit(Classes("ABC"), truth, readings, target)


def test_calibration_finds_the_true_probabilities_again():
    truth, honest, probabilities = bent(5000)
    calibration = Calibration.fit(truth, probabilities)
    assert calibration.temperature == pytest.approx(1 / 3, rel=0.06)
    assert np.abs(calibration.apply(probabilities) - honest).max() < 0.05


def test_a_few_patients_who_are_all_right_do_not_make_the_model_certain():
    probabilities = np.array([[0.7, 0.3]] * 8 + [[0.3, 0.7]] * 8)
    calibration = Calibration.fit(np.repeat([0, 1], 8), probabilities)
    assert calibration.apply(probabilities[0]) == pytest.approx([0.9, 0.1], abs=1e-4)
    assert np.isfinite(calibration.apply(np.array([1.0, 0.0]))).all()


def test_a_model_that_is_worse_than_chance_is_calibrated_to_the_class_shares_and_keeps_its_order():
    truth = np.repeat([0, 1], [300, 100])
    second = np.where(truth == 1, 0.3, 0.6) + np.linspace(0, 0.1, 400)
    calibrated = Calibration.fit(truth, np.c_[1 - second, second]).apply(np.c_[1 - second, second])
    assert calibrated[:, 1] == pytest.approx(0.25, abs=0.01)
    assert (calibrated[:, 1].argsort() == second.argsort()).all()


def test_log_loss_brier_score_and_kappa_are_scikit_learns():
    truth, _, probabilities = bent(60)
    predicted = probabilities.argmax(axis=1)
    ours = [*probability_scores(truth, probabilities).values(), quadratic_kappa(truth, predicted)]
    theirs = [
        log_loss(truth, probabilities),
        brier_score_loss(truth, probabilities),
        cohen_kappa_score(truth, predicted, weights="quadratic"),
    ]
    assert [estimate.value for estimate in ours] == pytest.approx(theirs)
    assert all(estimate.low < estimate.value < estimate.high for estimate in ours)
    assert quadratic_kappa(truth, truth).low < 1
    assert not quadratic_kappa(np.full(7, 2), np.full(7, 2)).defined


@pytest.mark.parametrize(("sensitivity", "positives"), [(0.9, 9), (0.9, 19), (0.9, 45), (0.95, 59), (0.8, 14)])
def test_the_threshold_is_the_highest_whose_expected_sensitivity_meets_the_target(sensitivity, positives):
    target, cohorts = Target(["B"], sensitivity), np.random.default_rng(0).uniform(size=(3000, positives))
    caught = np.mean([1 - OperatingPoint.fit(target, risks, np.linspace(0, 1, 5000)).threshold for risks in cohorts])
    assert sensitivity - 0.004 < caught < sensitivity + 1 / (positives + 1) - 0.004


def test_the_threshold_sinks_into_a_gap_as_far_as_refers_no_further_negative():
    positives, negatives = np.linspace(0.9, 0.99, 19), np.array([0.01, 0.2, 0.95])
    point = OperatingPoint.fit(Target(["B"], 0.9), positives, negatives)
    assert 0.2 < point.threshold < 0.21
    caught = 1 - np.sort(np.random.default_rng(0).uniform(size=(20_000, 19)))[:, 1]
    assert point.expected_sensitivity == pytest.approx(np.quantile(caught, [0.05, 0.95]), abs=0.005)


@pytest.mark.parametrize(("sensitivity", "needed"), [(0.8, 4), (0.9, 9), (0.95, 19), (0.97, 33), (0.99, 99)])
def test_too_few_positive_patients_are_refused_with_the_number_that_it_takes(sensitivity, needed):
    target = Target(["B"], sensitivity)
    assert target.rank(needed) == 1
    with pytest.raises(InputError, match=f"at least {needed} positive .* there are {needed - 1} ") as refusal:
        target.rank(needed - 1)
    assert Target(["B"], float(str(refusal.value).split()[-3])).rank(needed - 1) == 1


def test_referrals_give_the_four_figures():
    positive, referred = np.repeat([[1, 1, 0, 0], [1, 0, 1, 0]], [9, 1, 6, 24], axis=1).astype(bool)
    figures = {name: estimate.value for name, estimate in Referrals.count(positive, referred).figures.items()}
    assert figures == {"sensitivity": 0.9, "specificity": 0.8, "ppv": 0.6, "npv": 0.96}
    assert not Referrals.count(positive, np.ones(40, bool)).figures["npv"].defined


@pytest.mark.parametrize("patients", [25, 150, 600])
def test_new_patients_of_the_same_kind_are_familiar_and_a_small_shift_in_a_new_direction_is_not(patients):
    rules = [Familiarity.fit(tissue(patients, seed), np.arange(patients) % 5) for seed in range(10)]
    new, shift = tissue(100, 10), 3 if patients < 50 else 0.8
    assert np.mean([rule.knows(vector) for rule in rules for vector in new]) > 0.93
    assert np.mean([rule.knows(vector) for rule in rules for vector in new + shift]) < 0.05
    assert not rules[0].knows(np.full(96, np.nan))


def test_no_patient_can_be_read_from_the_stored_spread():
    vectors = tissue(40, 0)
    vectors[0] += 30 * np.random.default_rng(5).normal(size=96)  # Alone, this patient is the first principal axis.
    spread = Spread.fit(vectors)
    offsets = vectors - spread.centre
    along = offsets @ spread.axes.T
    assert len(spread.axes) >= 4
    assert np.diag(along @ np.linalg.pinv(along)).max() <= MOST_LEVERAGE
    assert np.linalg.norm(along[0]) < 0.1 * np.linalg.norm(offsets[0])
    # In the span of a whole covariance each of them would leave nothing over.
    assert np.linalg.norm(offsets - along @ spread.axes, axis=1).min() > 3


def test_a_patient_who_is_not_ok_is_referred_whatever_their_risk():
    decisions, usual = fitted(Target(["B", "C"], 0.9)), tissue(1, 3)[0]
    healthy, ill = np.array([0.9, 0.05, 0.05]), np.array([0.1, 0.45, 0.45])
    made = [
        decisions.decide(healthy, usual, blank=False),
        decisions.decide(ill, usual, blank=False),
        decisions.decide(healthy, usual + 5, blank=False),
        decisions.decide(healthy, usual + 5, blank=True),
    ]
    assert [(d["status"], d["refer"]) for d in made] == [
        ("ok", False),
        ("ok", True),
        ("unfamiliar", True),
        ("blank", True),
    ]
    partly = decisions.decide(healthy, usual + 5, blank=False, partial=True)
    assert (partly["status"], partly["refer"]) == ("partial", True)
    assert made[1]["risk"] == pytest.approx(1 - made[1]["calibrated_A"])
    assert list(made[0]) == ["status", "calibrated_A", "calibrated_B", "calibrated_C", "risk", "refer"]
    assert list(map(type, fitted().decide(healthy, usual).values())) == [str, float, float, float]


def test_out_of_range_is_referred_and_yields_only_to_partial_and_blank():
    decisions, healthy = fitted(Target(["B", "C"], 0.9)), np.array([0.9, 0.05, 0.05])
    made = [
        decisions.decide(healthy, tissue(1, 3)[0] + 5, blank=blank, partial=partial, out_of_range=True)
        for blank, partial in ((False, False), (True, False), (False, True))
    ]
    assert [(d["status"], d["refer"]) for d in made] == [("out_of_range", True), ("blank", True), ("partial", True)]


def test_saved_decisions_decide_the_same_with_numpy_alone(tmp_path):
    assert DecisionRules.load(Classes("ABC"), tmp_path) is None
    decisions = fitted(Target(["C"], 0.8))
    decisions.save(tmp_path)
    script = """
import pathlib, sys, numpy
from raamil.decisions import DecisionRules
from raamil.outcomes.classes import Classes
rules = DecisionRules.load(Classes("ABC"), pathlib.Path(sys.argv[1]))
print(rules.decide(numpy.array([0.2, 0.3, 0.5]), numpy.ones(96), blank=False))
assert not {"scipy", "sklearn", "torch"} & sys.modules.keys()
"""
    expected = decisions.decide(np.array([0.2, 0.3, 0.5]), np.ones(96), blank=False)
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == f"{expected}\n"
