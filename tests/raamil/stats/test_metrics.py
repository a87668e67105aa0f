import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics as reference

from raamil.outcomes.classes import Classes
from raamil.selection.optimism import Search, Validation, corrected_figures
from raamil.stats import scores
from raamil.stats.intervals import evaluate, paired_differences, permutation_p, wilson
from raamil.stats.objectives import F1

SHARES = [0.43, 0.09, 0.29, 0.19]


def draw(rng, count, skill):
    truth = rng.choice(4, count, p=SHARES)
    predicted = np.where(rng.uniform(size=count) < skill, truth, rng.choice(4, count, p=SHARES))
    return truth, (np.eye(4)[predicted] * 1.1 + rng.uniform(size=(count, 4))).round(1)  # Rounded, for ties.


@pytest.mark.parametrize("seed", range(5))
def test_weighted_scores_equal_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    truth, p = draw(rng, 40, 0.5)
    weights, predicted = rng.integers(0, 4, 40) * 1.0, p.argmax(1)
    options = {"sample_weight": weights}
    assert scores.accuracy(truth, predicted, weights) == pytest.approx(
        reference.accuracy_score(truth, predicted, **options)
    )
    f1 = reference.f1_score(truth, predicted, average="weighted", zero_division=0, **options)
    assert scores.weighted_f1(truth, predicted, weights) == pytest.approx(f1)
    assert scores.weighted_f1(truth, np.stack([truth, predicted], 1), weights[None])[0] == pytest.approx([1, f1])
    assert scores.roc_auc(truth == 0, p[:, 0], weights) == pytest.approx(
        reference.roc_auc_score(truth == 0, p[:, 0], **options)
    )
    area = reference.average_precision_score(truth == 0, p[:, 0], **options)
    assert scores.pr_auc(truth == 0, p[:, 0], weights) == pytest.approx(area)


@pytest.mark.parametrize("hits", [0, 24, 33])
def test_wilson_equals_scipys(hits):
    ours = wilson(hits / 33, 33)
    assert (ours.low, ours.high) == pytest.approx(tuple(binomtest(hits, 33).proportion_ci(method="wilson")))


@pytest.mark.parametrize("skill", [0.0, 0.6, 0.92])
def test_intervals_cover_the_truth_at_33_patients(skill):
    rng = np.random.default_rng(1)
    truth, p = draw(rng, 200_000, skill)
    real = {"accuracy": scores.accuracy(truth, p.argmax(1)), "weighted_f1": scores.weighted_f1(truth, p.argmax(1))}
    samples = [evaluate(*draw(rng, 33, skill)).overall for _ in range(150)]
    for name, value in real.items():
        assert np.mean([sample[name].low <= value <= sample[name].high for sample in samples]) >= 0.9
        assert np.mean([sample[name].high - sample[name].low for sample in samples]) < 0.36


def test_no_interval_has_zero_width_and_an_absent_class_is_undefined():
    truth = np.arange(33) % 3
    perfect = np.eye(4)[truth]
    figures = evaluate(truth, perfect)
    present = [
        getattr(c, name) for c in figures.classes[:3] for name in ("sensitivity", "specificity", "roc_auc", "pr_auc")
    ]
    assert all(e.low < e.value == e.high == 1 for e in [*figures.overall.values(), *present])
    assert all(e.low < e.value == 0 < e.high for e in paired_differences(truth, perfect, perfect).values())
    absent = figures.classes[3]
    assert [e.defined for e in (absent.sensitivity, absent.roc_auc, absent.pr_auc, absent.specificity)] == [0, 0, 0, 1]
    assert not evaluate(truth[:1], perfect[:1]).overall["roc_auc"].defined


def test_the_roc_interval_is_only_as_sure_as_the_smaller_class():
    truth = (np.arange(33) < 4) * 1
    assert evaluate(truth, np.eye(2)[truth]).overall["roc_auc"].low < 0.6


def test_one_patient_is_no_difference_and_fifteen_are():
    truth = np.arange(33) % 3

    def right_on(count):
        return np.eye(3)[np.where(np.arange(33) < count, truth, (truth + 1) % 3)]

    assert paired_differences(truth, right_on(24), right_on(23))["weighted_f1"].low < 0
    assert paired_differences(truth, right_on(30), right_on(15))["weighted_f1"].low > 0


def test_the_permutation_test_finds_skill_and_holds_its_level():
    rng = np.random.default_rng(2)
    assert permutation_p(*draw(rng, 33, 0.7)) < 0.001
    assert np.mean([permutation_p(*draw(rng, 33, 0), shuffles=199) < 0.05 for _ in range(300)]) < 0.08
    assert permutation_p(draw(rng, 33, 0)[0], np.eye(4)[[0] * 33]) == 1


@pytest.mark.parametrize("skill", [0.0, 0.7])
def test_the_correction_removes_the_optimism_of_choosing_epoch_and_trial(skill):
    rng, raw, corrected = np.random.default_rng(3), [], []
    for _ in range(4):
        truths = rng.choice(4, (5, 26), p=SHARES)
        guesses = rng.choice(4, (15, 5, 10, 26), p=SHARES)
        predicted = np.where(rng.uniform(size=guesses.shape) < skill, truths[:, None], guesses)
        trials = [
            [Validation(t, np.eye(4)[p], rng.uniform(size=p.shape), F1) for t, p in zip(truths, folds, strict=True)]
            for folds in predicted
        ]
        raw.append(
            max(
                np.mean([scores.weighted_f1(t, p.T).max() for t, p in zip(truths, folds, strict=True)])
                for folds in predicted
            )
        )
        corrected.append(corrected_figures(Search(Classes("ABCD"), F1, trials))["weighted_f1"].value)
    real = skill + (1 - skill) * np.square(SHARES).sum()
    assert np.mean(raw) > real + 0.1
    assert np.mean(corrected) == pytest.approx(real, abs=0.03)
