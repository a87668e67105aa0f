import re
from collections import Counter
from dataclasses import replace

import pytest
import torch
from optuna.samplers import RandomSampler

from raamil.errors import MachineError
from raamil.training import trainer
from search.tuning import driver
from search.tuning.trials import stored_trials
from search.workers.fold_queue import Lost, run_job
from tests.search.tuning.simulation import Workers, blank_stores, made_up, new_study, search
from tests.stores import Store


@pytest.fixture
def tracker(shared, tmp_path):
    return blank_stores(shared, tmp_path)


def counts(capsys):
    return re.findall(r"^\[(\d+/\d+)\]", capsys.readouterr().err, re.MULTILINE)


def test_tpe_chooses_most_trials_on_32_workers(tracker, monkeypatch, capsys):
    at_random, propose, draw = [], driver.propose, RandomSampler.sample_independent

    def propose_and_note(*arguments, **keywords):
        at_random.append(False)
        return propose(*arguments, **keywords)

    def draw_and_note(*arguments, **keywords):
        at_random[-1] = True
        return draw(*arguments, **keywords)

    monkeypatch.setattr(driver, "propose", propose_and_note)
    monkeypatch.setattr(RandomSampler, "sample_independent", draw_and_note)
    search(new_study(tracker, 50), workers := Workers(32))

    assert counts(capsys) == [f"{done}/50" for done in range(1, 51)]
    chosen = at_random[1:].count(False)  # Trial 0 has the defaults.
    print(f"TPE chose {chosen} of {len(at_random)} trials.")
    assert 30 <= chosen <= 40
    assert workers.most_busy == 32


def test_pruning_on_a_few_workers_saves_folds_and_keeps_the_best_trial(tracker, tmp_path):
    search(study := new_study(tracker, 18), workers := Workers(3))
    trials = stored_trials(study)
    pruned = [trial for trial in trials if trial.state == "pruned"]
    assert Counter(trial.state for trial in trials).keys() == {"complete", "pruned"}
    assert [told.state.name.lower() for told in Store(tmp_path).optuna_trials()] == [trial.state for trial in trials]

    first_scores = {
        job.settings: made_up(job).history[0].val_figures["weighted_f1"] for job in workers.jobs if job.fold == 0
    }
    assert all(first_scores[trial.settings] < max(first_scores.values()) for trial in pruned)
    assert len({(job.settings, job.fold) for job in workers.jobs}) == len(workers.jobs)
    # Only at the end, with no trial left to start, is a fold trained that may prove needless.
    assert len(workers.jobs) - sum(len(trial.scores) for trial in trials) < workers.size
    assert min(len(trial.scores) for trial in pruned) == 1
    for trial in pruned:
        assert trial.run.data.metrics == {"folds": len(trial.scores), "mean_f1_so_far": trial.objective}


def test_a_count_that_a_timeout_cuts_short_ends_at_its_total(tracker, capsys):
    search(new_study(tracker, 50), Workers(4), timeout=0)
    assert counts(capsys) == ["1/1"]


@pytest.mark.parametrize("crashing", [3, 7], ids=["the first trial", "a later trial"])
def test_a_trial_that_always_crashes_fails_alone_with_its_traceback(tracker, monkeypatch, crashing):
    def train_fold(job, device):
        if job.settings.kernel_size == crashing:
            raise torch.OutOfMemoryError("too wide a neighbourhood")
        return made_up(job)

    monkeypatch.setattr(trainer, "train_fold", train_fold)
    study = new_study(tracker, 4, space={"kernel_size": [3, 7]})
    search(study, Workers(2, lambda job: run_job(job, "cpu", 0)))

    trials = stored_trials(study)
    assert {(trial.settings.kernel_size == crashing, trial.state) for trial in trials} == {
        (True, "failed"),
        (False, "complete"),
    }
    for trial in [trial for trial in trials if trial.state == "failed"]:
        assert trial.run.info.status == "FAILED"
        assert "OutOfMemoryError: too wide a neighbourhood" in trial.reason
        assert b"in train_fold" in tracker.get(trial.run, "traceback.txt")


def test_a_machine_that_breaks_uses_up_no_trial(tracker):
    study = new_study(tracker, 2)
    broken = Workers(1, lambda job: made_up(job) if len(broken.jobs) <= 5 else Lost("no driver", "Traceback"))
    with pytest.raises(MachineError, match="No trial was used up"):
        search(study, broken)
    search(study, Workers(1))
    assert [trial.state for trial in stored_trials(study)] == ["complete", "complete"]


@pytest.mark.parametrize("workers", [1, 8])
def test_a_search_goes_on_for_three_trials_after_its_last_clear_gain(tracker, workers):
    study = new_study(tracker, 4, until_no_gain=True)

    def train(job):
        """Trial 2 is far better than those before it, and the later ones are as good."""
        number = [trial.settings for trial in stored_trials(study)].index(job.settings)
        settings = replace(job.settings, learning_rate=5e-4 if number >= 2 else 1e-4, kernel_size=5)
        return made_up(replace(job, settings=settings))

    search(study, Workers(workers, train))
    assert (len(stored_trials(study)), study.request.trials) == (6, 6)
