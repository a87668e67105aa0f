import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from raamil.selection.comparison import compare
from raamil.selection.optimism import Search, TrialCurve, Validation, corrected_figures, replay
from raamil.stats import scores
from raamil.stats.objectives import AUC, F1
from tests.cohorts import TWO_CLASSES

TRUTH = np.arange(100) % 2


def trial(predicted, truth=TRUTH):
    parts = zip(np.array_split(truth, 5), np.array_split(predicted, 5), strict=True)
    return [Validation.without_epochs(truth, np.eye(2)[called]) for truth, called in parts]


def guesses(rng, right):
    return np.where(rng.random(len(TRUTH)) < right, TRUTH, 1 - TRUTH)


@pytest.mark.parametrize(("rule", "kept"), [("f1", [0, 1]), ("loss", [1, 1])])
def test_each_resample_keeps_the_epoch_that_its_rule_would(rule, kept):
    right_with_a_high_loss, wrong_with_a_low_loss = np.eye(2)[[0, 1]], np.eye(2)[[1, 1]]
    epochs = np.stack([right_with_a_high_loss, wrong_with_a_low_loss])
    fold = Validation(np.array([0, 1]), epochs, np.array([[0.6, 0.6], [0.8, 0.1]]), F1 if rule == "f1" else None)
    everyone, only_the_first = replay(Search(TWO_CLASSES, F1, [[fold]]), np.array([[1.0, 1.0], [2.0, 0.0]])).argmax(
        axis=-1
    )
    assert everyone.tolist() == kept
    assert only_the_first.tolist() == [0, 1]


def test_the_scouts_optimism_moves_the_figure_and_its_interval():
    trials = [trial(guesses(np.random.default_rng(0), 0.8))]
    plain, less = (
        corrected_figures(Search(TWO_CLASSES, F1, trials, scout_optimism=each))["weighted_f1"] for each in (0, 0.05)
    )
    assert (less.value, less.low, less.high) == pytest.approx(
        (plain.value - 0.05, plain.low - 0.05, plain.high - 0.05), abs=0.005
    )


def test_a_resample_chooses_only_among_the_trials_that_the_stopping_rule_would_have_run():
    poor, perfect = trial(guesses(np.random.default_rng(0), 0.6)), trial(TRUTH)
    for trials, reached in (([poor] * 3 + [perfect], True), ([poor] * 4 + [perfect], False)):
        figure = corrected_figures(Search(TWO_CLASSES, F1, trials, until_no_gain=True))["weighted_f1"]
        assert (figure.value > 0.99) == reached


def gain_over_first(search):
    return TrialCurve.of(search, range(len(search.trials)), len(search.trials)).gains[0]


def test_the_curve_of_trials_counts_pruned_ones_and_ends_on_the_corrected_figure():
    rng = np.random.default_rng(2)
    search = Search(TWO_CLASSES, F1, [trial(guesses(rng, right)) for right in (0.6, 0.6, 0.95)], scout_optimism=0.02)
    curve = TrialCurve.of(search, numbers=[0, 7, 30], total=40)
    assert curve.trials == [1, 5, 10, 20, 40]
    assert curve.scores[0] == curve.scores[1] != curve.scores[2] == curve.scores[3]
    assert curve.scores[-1] == corrected_figures(search)["weighted_f1"]
    assert curve.gains[-2].low > 0


def test_a_search_gains_over_its_first_trial_only_what_is_real():
    rng = np.random.default_rng(1)
    raw, lucky = [], []
    for _ in range(12):
        calls = [guesses(rng, 0.7) for _ in range(15)]
        f1 = [scores.weighted_f1(TRUTH, called) for called in calls]
        raw.append(max(f1) - f1[0])
        lucky.append(gain_over_first(Search(TWO_CLASSES, F1, [trial(called) for called in calls])).value)
    assert np.mean(raw) > 0.06
    assert np.mean(lucky) == pytest.approx(0, abs=0.03)

    real = gain_over_first(Search(TWO_CLASSES, F1, [trial(guesses(rng, 0.6)), trial(guesses(rng, 0.95))]))
    assert 0 < real.low < 0.35 < real.high


def test_searches_are_compared_on_the_patients_they_share_whatever_their_order():
    rng = np.random.default_rng(2)
    calls, order = guesses(rng, 0.8), rng.permutation(80)
    wrong_on_its_own_patients = np.where(np.arange(100) < 80, calls, 1 - TRUTH)
    whole = Search(TWO_CLASSES, F1, [trial(wrong_on_its_own_patients)])
    part = Search(TWO_CLASSES, F1, [trial(calls[order], TRUTH[order])])
    result = compare([whole, part], [range(100), order], F1)
    assert result.patients == 80
    assert result.corrected[0].value == pytest.approx(scores.weighted_f1(TRUTH[:80], calls[:80]), abs=0.01)
    gap = result.differences[0, 1]
    assert gap.value == pytest.approx(0, abs=1e-12)
    assert gap.low < 0 < gap.high
    assert result.optimism == pytest.approx(0, abs=1e-12)


def test_picking_the_best_of_equal_searches_is_optimistic_and_a_clear_winner_is_not():
    rng = np.random.default_rng(3)
    results = [
        compare([Search(TWO_CLASSES, F1, [trial(guesses(rng, 0.7))]) for _ in range(5)], [range(100)] * 5, F1)
        for _ in range(6)
    ]
    best = np.mean([result.corrected[result.best].value for result in results])
    assert best > 0.73
    assert best - np.mean([result.optimism for result in results]) == pytest.approx(0.7, abs=0.03)

    clear = compare(
        [Search(TWO_CLASSES, F1, [trial(guesses(rng, right))]) for right in (0.6, 0.97)], [range(100)] * 2, F1
    )
    assert (clear.best, clear.optimism) == (1, 0)
    assert clear.differences[1, 0].low > 0


def test_the_auc_is_scikit_learns_with_ties_and_three_classes():
    rng, truth = np.random.default_rng(0), np.minimum(np.arange(60) % 4, 2)
    probabilities = rng.multinomial(6, [1 / 3] * 3, 60) + np.eye(3)[truth]
    probabilities /= 7
    expected = roc_auc_score(truth, probabilities, multi_class="ovr", average="weighted")
    assert AUC.of(truth, probabilities) == pytest.approx(expected)
    assert np.isnan(AUC.of(truth[truth == 2], probabilities[truth == 2]))


def test_the_best_auc_of_many_useless_trials_is_corrected_to_chance():
    truth, figures = np.arange(10) % 2, []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        trials = [[Validation.without_epochs(truth, rng.dirichlet([1, 1], 10)) for _ in range(5)] for _ in range(10)]
        best = max(np.mean([AUC.of(truth, fold.kept) for fold in folds]) for folds in trials)
        figures.append((best, corrected_figures(Search(TWO_CLASSES, AUC, trials))["roc_auc"].value))
    raw, corrected = np.mean(figures, axis=0)
    assert raw > 0.6
    assert corrected == pytest.approx(0.5, abs=0.05)
