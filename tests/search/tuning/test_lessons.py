"""Searches with the real sampler and pruning rule, on made-up scores."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from optuna.trial import TrialState, create_trial

from raamil.selection.optimism import TrialCurve
from raamil.selection.setting_effects import leads
from raamil.stats.intervals import Estimate
from search.study.space import build_space, settings_for
from search.tuning.driver import PruningRule
from search.tuning.lessons import lessons, more_trials
from search.tuning.optuna_store import distributions, propose
from search.tuning.trials import Trial

SPACE = build_space({})


def simulated(seed, effect, space=SPACE, count=30):
    """The folds differ in difficulty by more than any setting does."""
    rng = np.random.default_rng(seed)
    difficulty = rng.normal(0.7, 0.08, 5)
    trials, told = [], []
    for number in range(count):
        values = propose(space, told, seed)
        complete = [trial.scores for trial in trials if trial.state == "complete"]
        trial = Trial(None, number, values, settings_for(space, values), {}, "complete")
        for fold, score in enumerate(difficulty + effect(values) + rng.normal(0, 0.03, 5)):
            trial.folds[fold] = SimpleNamespace(score=score)
            if fold < 4 and PruningRule().stops(trial.scores, complete):
                trial.state = "pruned"
                break
        trials.append(trial)
        told.append(
            create_trial(
                state=TrialState[trial.state.upper()],
                params=values,
                distributions=distributions(space),
                value=trial.objective,
                intermediate_values=dict(enumerate(trial.scores)),
            )
        )
    return trials


def best_at(rate):
    return lambda values: -0.06 * abs(math.log(values["learning_rate"] / rate))


def test_the_learning_rate_is_named_and_an_inert_setting_in_at_most_one_study_of_ten():
    studies = [lessons(SPACE, simulated(seed, best_at(5e-4))) for seed in range(20)]
    named = [{name for name, lesson in each.items() if lesson.mattered} for each in studies]
    assert all("learning_rate" in names for names in named)
    assert sum(names != {"learning_rate"} for names in named) <= 2


def test_nothing_is_named_where_every_trial_scores_alike():
    trials = simulated(0, best_at(5e-4), count=12)
    for trial in trials:
        trial.folds = dict.fromkeys(trial.folds, SimpleNamespace(score=1.0))
    assert [lesson.mattered for lesson in lessons(SPACE, trials).values()] == [False] * 4


def test_high_rates_that_were_pruned_are_called_harmful_and_not_advised():
    lesson = lessons(SPACE, simulated(0, lambda values: -0.3 * (values["learning_rate"] > 2e-4)))["learning_rate"]
    (harmful,) = lesson.harmful
    assert min(trial.values["learning_rate"] for trial in harmful) > 2e-4
    assert "pruned" in {trial.state for trial in harmful}
    assert lesson.edge != "upper"


@pytest.mark.parametrize(("beyond", "edge"), [("complete", "upper"), ("pruned", "")])
def test_a_wider_range_is_advised_only_if_no_trial_further_out_was_pruned(beyond, edge):
    trials = simulated(0, best_at(2e-3), count=20)
    trials = [trial for trial in trials if trial.values["learning_rate"] < 1.7e-3]
    for rate, score, state in [(1.8e-3, 0.99, "complete"), (1.9e-3, 0.7, beyond)]:
        values = trials[0].values | {"learning_rate": rate}
        folds = dict.fromkeys(range(5 if state == "complete" else 1), SimpleNamespace(score=score))
        trials.append(Trial(None, 100 + len(trials), values, settings_for(SPACE, values), folds, state))
    assert lessons(SPACE, trials)["learning_rate"].edge == edge


def test_a_pruned_trial_is_compared_on_the_folds_that_it_had():
    *_, pruned = leads([[0.9, 0.5], [0.9, 0.7], [0.8]])
    assert pruned == pytest.approx([-0.1])


def test_a_trial_without_raa_has_no_kernel_size():
    space = build_space({"model": ["raa", "vanilla"]})
    trials = simulated(0, best_at(5e-4), space, count=12)
    assert {(trial.values["model"], "kernel_size" in trial.values) for trial in trials} == {
        ("raa", True),
        ("vanilla", False),
    }
    assert {trial.values["model"] for trial in lessons(space, trials)["kernel_size"].trials} == {"raa"}


@pytest.mark.parametrize(
    ("trials", "gain", "answer"),
    [
        (40, Estimate(0.08, 0.02, 0.15), "rising"),
        (40, Estimate(0.03, -0.04, 0.1), "unclear"),
        (40, Estimate(0.0, -0.04, 0.04), "level"),
        (10, Estimate(0.0, 0.0, 0.0), "few"),
    ],
)
def test_more_trials_are_advised_by_what_the_second_half_added(trials, gain, answer):
    gains = [Estimate(0.2, 0.1, 0.3), gain, Estimate(0, 0, 0)]
    assert more_trials(TrialCurve([1, trials // 2, trials], [], gains)) == answer
