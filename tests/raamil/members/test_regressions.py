import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from raamil.images.positions import Frame
from raamil.members.regressions import Logistic, Majority, bag_summary
from raamil.nn.bag import Bag
from raamil.outcomes.classes import Classes
from raamil.selection.scale_choice import choose_scale
from raamil.stats.logistic import FREEDOMS, fit_tuned_logistic
from raamil.stats.objectives import F1
from tests.cohorts import TWO_CLASSES


def test_a_summary_is_the_mean_the_spread_and_the_extremes_of_the_tiles():
    tokens = torch.randn(4 * 6, 3, generator=torch.Generator().manual_seed(0)).half()
    values = tokens.double().numpy()
    tiles = values.reshape(2, 2, 3, 2, 3).mean(axis=(1, 3)).reshape(6, 3)
    expected = np.concatenate([values.mean(0), values.std(0), tiles.max(0), tiles.min(0)])
    assert bag_summary(Bag.of_full_grid(tokens, Frame((4, 6))), (2, 2)) == pytest.approx(expected)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_member_is_scikit_learns_regression_on_all_the_features(classes):
    rng, truth = np.random.default_rng(0), np.arange(30) % classes
    summaries = rng.normal(5, 3, (30, 200)) + 2 * truth[:, None] * (np.arange(200) < 20)
    unseen, scaler = rng.normal(5, 3, (5, 200)), StandardScaler().fit(summaries)
    weight, bias = fit_tuned_logistic(summaries, truth)
    ours = softmax(unseen @ weight.T + bias, axis=1)
    models = [LogisticRegression(C=freedom / 200, class_weight="balanced", tol=1e-8) for freedom in FREEDOMS]
    theirs = [model.fit(scaler.transform(summaries), truth).predict_proba(scaler.transform(unseen)) for model in models]
    assert min(np.abs(ours - each).max() for each in theirs) < 2e-3


@pytest.mark.parametrize("classes", [2, 3])
def test_the_baselines_are_scikit_learns_regression_and_the_class_shares(classes):
    truth = np.minimum(np.arange(40) % 4, classes - 1)
    features = np.random.default_rng(4).normal(truth[:, None], 2, (40, 6))
    theirs = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced")).fit(features, truth)
    for member, expected in [(Logistic, theirs.predict_proba(features)), (Majority, [np.bincount(truth) / 40] * 40)]:
        weight, bias = member.solve(Classes("ABC"[:classes]), features, truth)
        np.testing.assert_allclose(softmax(features @ weight.T + bias, axis=1), expected, atol=1e-9)


def test_the_scout_takes_the_coarser_scale_in_a_near_tie_and_a_clear_choice_costs_nothing():
    truth = np.arange(40) % 2

    def sure(*confidences):
        return np.array([np.where(np.eye(2)[truth], each, 1 - each) for each in confidences])

    assert choose_scale(TWO_CLASSES, F1, truth, sure(0.8, 0.805, 0.7))[0] == 0
    assert choose_scale(TWO_CLASSES, F1, truth, sure(0.4, 0.9, 0.902)) == (1, 0)
    assert choose_scale(TWO_CLASSES, F1, truth, sure(0.5, 0.45, 0.4))[0] == 2  # None is better than chance.


def test_choosing_among_equally_good_scales_is_optimistic():
    truth, gaps = np.arange(40) % 2, []
    for seed in range(20):
        probabilities = softmax(np.random.default_rng(seed).normal(np.eye(2)[truth], 1, (4, 40, 2)), axis=-1)
        chosen, optimism = choose_scale(TWO_CLASSES, F1, truth, probabilities)
        gaps.append([(probabilities[chosen].argmax(1) == truth).mean() - norm.cdf(0.5**0.5), optimism])
    flattery, estimated = np.mean(gaps, axis=0)
    assert flattery > 0.03
    assert estimated == pytest.approx(flattery, abs=0.03)
