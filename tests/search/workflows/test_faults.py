import math
import shutil
import signal

import pytest
from mlflow.entities import ViewType

from tests.pauses import Pause, at_once, in_a_fold, in_the_proof, signal_all
from tests.processes import Command, run, wait_for
from tests.search.conftest import TRIALS
from tests.stores import Store, contents


def test_a_study_killed_in_every_phase_ends_as_an_unbroken_one(reference, empty, flags, tmp_path):
    words, cache = ["run", *flags, "--trials", TRIALS], {"RAAMIL_CACHE": str(tmp_path / "cache")}
    phases = [
        (Pause("Encoding images"), signal.SIGKILL),
        (Pause("trial 1:", in_a_fold), signal.SIGKILL),
        (Pause("trial 3:", in_a_fold), signal.SIGINT),
        (Pause("trial 6:", in_a_fold), signal.SIGTERM),
        (Pause("Registering trial", in_the_proof), signal.SIGKILL),
        (Pause("Look 1: scoring"), signal.SIGKILL),
        (Pause("Writing the report"), signal.SIGKILL),
    ]
    finished_folds = set()
    for pause, number in phases:
        has_a_child = pause.moment is not at_once
        command = Command(empty, *words, pause=pause, fresh=has_a_child, **cache).paused()
        assert command.children() or not has_a_child
        assert command.stop(number) == (-9 if number == signal.SIGKILL else 130), command.err
        assert "Traceback" not in command.err
        store = Store(empty)
        if number != signal.SIGKILL:
            assert "RUNNING" not in {run.info.status for run in store.runs()}
        finished_folds |= {run.info.run_id for run in store.runs("fold") if run.info.status == "FINISHED"}

    assert "scoring" not in run(empty, *words, **cache).err
    store.assert_finished(TRIALS)
    assert finished_folds == {run.info.run_id for run in store.runs("fold")}
    assert store.result() == reference.result()


def test_a_killed_worker_costs_only_its_fold_and_never_a_trial(reference, empty, flags):
    words = ["run", *flags, "--trials", 2]
    killed = set()

    def kill_workers():
        if command.is_paused():
            killed.update(worker.pid for worker in command.workers())
            signal_all(command.workers(), signal.SIGKILL)
            command.resume()
        return not command.process.is_alive()

    command = Command(empty, *words, fresh=True, pause=Pause("Searching on", in_a_fold, times=math.inf))
    wait_for(kill_workers)
    assert "lost 3 times" in command.finish(code=1).err
    assert len(killed) == 3

    command = Command(empty, *words, fresh=True, pause=Pause("trial 0:", in_a_fold)).paused()
    command.workers()[0].kill()
    assert command.resume().finish().err.count("was lost") == 1
    assert Store(empty).fold_results() == {k: v for k, v in reference.fold_results().items() if int(k[0]) < 2}


def test_a_diverging_trial_fails_alone(copied, flags):
    (copied.folder / "mixed.toml").write_text("[space]\nlearning_rate = [1e-3, 1e30]")
    run(copied.folder, "run", *flags, "--study", "mixed", "--config", "mixed.toml", "--trials", 5)
    for trial in (trials := Store(copied.folder, "mixed").runs("trial")):
        failed = trial.data.params["learning_rate"] == "1e+30"
        assert (trial.data.tags["state"], trial.info.status) == (
            ("failed", "FAILED") if failed else ("complete", "FINISHED")
        )
        assert ("stopped being finite" in trial.data.tags.get("reason", "")) == failed
    assert len({trial.info.status for trial in trials}) == 2


def test_a_study_whose_trials_all_fail_registers_nothing(copied, flags):
    (copied.folder / "wild.toml").write_text("[space]\nlearning_rate = 1e30")
    err = run(copied.folder, "run", *flags, "--study", "wild", "--config", "wild.toml", "--trials", 2, code=1).err
    assert "All 2 trials failed" in err
    assert Store(copied.folder, "wild").versions() == []


def test_a_timeout_promotes_and_damaged_checkpoints_are_never_promoted(reference, empty, flags):
    words = ["run", *flags, "--trials", TRIALS]
    assert "hold-out stays closed" in run(empty, *words, "--timeout", 0).err
    store = Store(empty)
    assert (len(store.optuna_trials()), len(store.versions()), store.looks()) == (1, 1, [])
    assert {run.info.status for run in store.runs()} == {"FINISHED"}

    # Stopped before it promotes its real winner. One checkpoint of that trial is then damaged.
    Command(empty, *words, "--no-holdout", pause=Pause("Training vanilla")).paused().stop(signal.SIGKILL)
    assert "outdated model" in run(empty, "evaluate", "--study", "cohort", code=2).err
    best = reference.champion().tags["trial"]
    (winner,) = [trial for trial in store.runs("trial") if trial.data.params["trial"] == best]
    fold = store.folds_of(winner.info.run_id)[2]
    checkpoint = store.path(fold, "model.safetensors")
    whole = checkpoint.read_bytes()
    checkpoint.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    resumed = run(empty, *words)
    assert "is damaged" in resumed.err
    assert "--no-holdout was given" in resumed.err
    assert store.path(winner, "model/artifacts/ensemble/fold-2.safetensors").read_bytes() == whole
    assert (store.champion().tags["trial"], store.looks()) == (best, [])

    (logistic,) = [baseline for baseline in store.runs("baseline") if baseline.data.tags["model"] == "logistic"]
    store.path(logistic, "model.safetensors").unlink()
    assert "search.run restores" in run(empty, "evaluate", "--study", "cohort", code=1).err
    run(empty, *words)
    Command(empty, "evaluate", "--study", "cohort", pause=Pause("Writing the report")).paused().stop(signal.SIGKILL)
    run(empty, "evaluate", "--study", "cohort")
    assert store.looks() == ["1"]
    assert store.result()["holdout"] == reference.result()["holdout"]


def test_a_checkpoint_that_cannot_be_restored_is_passed_over(copied, flags):
    best = copied.champion()
    fold = copied.folds_of(best.run_id)[0]
    copied.client.set_tag(fold.info.run_id, "sha256.model.safetensors", "as if from another machine")
    copied.client.delete_run(copied.runs("study")[0].info.run_id)
    command = run(copied.folder, "run", *flags, "--trials", TRIALS + 1)
    assert f"Trial {best.tags['trial']} has a damaged file" in command.err
    assert copied.champion().run_id != best.run_id
    assert "is not evaluated" in command.out
    assert (copied.looks(), len(copied.runs("study", ViewType.ALL))) == (["1"], 1)


def test_a_full_disk_is_a_clear_error_and_the_study_resumes(reference, empty, flags):
    # A limit on a file's size fails writes as a full disk does, and needs no privileges.
    words = ["run", *flags, "--trials", 2]
    assert "disk has room" in run(empty, *words, file_limit=50_000, code=1).err
    Command(empty, *words, pause=Pause("trial 0:")).paused().stop(signal.SIGTERM)
    assert "disk has room" in run(empty, *words, file_limit=50_000, code=1).err
    run(empty, *words)
    assert Store(empty).fold_results() == {k: v for k, v in reference.fold_results().items() if int(k[0]) < 2}


def test_a_database_that_was_moved_without_its_artifacts_is_left_as_it_is(copied):
    for folder in (copied.folder / "mlruns").iterdir():
        shutil.rmtree(folder)
    before = contents(copied.folder)
    assert "without its mlruns" in run(copied.folder, "report", "--study", "cohort", code=2).err
    assert contents(copied.folder) == before


@pytest.mark.parametrize("lost", ["optuna.db", "mlflow.db"])
def test_stores_that_do_not_belong_together_are_refused(copied, flags, lost):
    (copied.folder / lost).unlink()
    assert "do not belong together" in run(copied.folder, "run", *flags, code=2).err
