import shutil
import signal
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import distributed
import pytest
import torch

import raamil
from raamil.errors import InputError, MachineError
from raamil.features.cache import TokenCache
from raamil.features.view import View
from raamil.nn.bag import all_cells
from raamil.nn.settings import OwnModel, TrainingSettings
from raamil.sources.picture import Picture
from raamil.sources.tiles import Cut
from raamil.training.jobs import DevelopmentBag, FoldJob, FoldResult
from search.workers import cluster
from search.workers.encode_jobs import EncodeJob
from search.workers.fold_queue import FoldQueue, Lost, Task, run_job
from tests.cohorts import TWO_CLASSES, picture, save, write_table
from tests.processes import DASK_ON_LOCALHOST, Command, dask_scheduler, dask_worker, free_port, run, server, wait_for
from tests.search.tuning.simulation import Jobs
from tests.search.workflows.test_questions import MAXIMUM
from tests.slides import scan, write_slide
from tests.stores import Store


def test_a_cluster_that_loses_and_gains_a_worker_gives_the_local_scores(reference, empty, flags, tmp_path):
    address = f"tcp://127.0.0.1:{(port := free_port())}"
    with ExitStack() as stack:

        def start_worker(name):
            """In a folder of its own, with no sight of the driver's cache."""
            (home := tmp_path / name).mkdir()
            words = [
                "dask",
                "worker",
                address,
                "--name",
                name,
                "--nthreads",
                "1",
                "--no-nanny",
                "--local-directory",
                home,
            ]
            return stack.enter_context(server([*words, *DASK_ON_LOCALHOST], home, RAAMIL_CACHE=str(home / "unused")))

        stack.enter_context(server(["dask", "scheduler", "--port", str(port), *DASK_ON_LOCALHOST], tmp_path))
        victim, _ = start_worker("victim"), start_worker("survivor")
        client = stack.enter_context(distributed.Client(address, timeout=120))
        client.wait_for_workers(2, timeout=120)
        names = {worker["name"]: key for key, worker in client.scheduler_info()["workers"].items()}

        command = Command(empty, "run", *flags, "--trials", 4, "--cluster", address)
        wait_for(lambda: client.processing()[names["victim"]] or not command.process.is_alive(), pause=0.02)
        victim.send_signal(signal.SIGKILL)
        start_worker("latecomer")
        command.finish()

    assert command.err.count("was lost") == 1
    assert command.err.count(f"56 images to the worker {names['survivor']}") == 1
    assert Store(empty).fold_results() == {k: v for k, v in reference.fold_results().items() if int(k[0]) < 4}


@pytest.fixture
def scheduler():
    with dask_scheduler() as client:
        yield client


def test_a_worker_with_the_released_raamil_is_refused_by_its_version(scheduler, tmp_path):
    (tmp_path / "raamil.py").write_text('__version__ = "0.1.0"')  # Like that release, it has none of today's modules.
    driver = cluster.DaskCluster(scheduler.scheduler.address, "cpu")
    refusal = pytest.raises(InputError, match=rf"has raamil 0\.1\.0\. Install {raamil.__version__} there")
    with closing(driver), dask_worker(scheduler, tmp_path, PYTHONPATH=str(tmp_path)), refusal:
        FoldQueue(driver).run(Jobs().job(TrainingSettings(), 0))


def test_a_worker_that_pauses_for_memory_is_named_and_gives_its_fold_back(scheduler, tmp_path, monkeypatch, capsys):
    def limit_memory(size, status):
        scheduler.run(lambda dask_worker: setattr(dask_worker.memory_manager, "memory_limit", size))
        wait_for(lambda: [facts["status"] for facts in scheduler.scheduler_info()["workers"].values()] == [status])

    driver = cluster.DaskCluster(scheduler.scheduler.address, "cpu")
    with closing(driver), dask_worker(scheduler, tmp_path):
        (worker,) = scheduler.nthreads()
        wait_for(lambda: driver.collect() or driver.has_room())
        limit_memory(2**20, "paused")
        driver.submit(task := Task(Jobs().job(TrainingSettings(), 0), print))  # The driver has yet to notice.
        assert (driver.collect(), driver.collect()) == ([], [])
        assert capsys.readouterr().err.count(f"{worker} has paused for lack of memory") == 1

        monkeypatch.setattr(cluster, "PAUSE_SECONDS", 0)
        assert driver.collect() == [(task, Lost(f"the worker {worker} stayed paused."))]
        assert not driver.has_room()
        with pytest.raises(MachineError, match=r"Every Dask worker has paused.*--memory-limit 0"):
            driver.collect()

        limit_memory(2**40, "running")
        assert (driver.collect(), driver.has_room()) == ([], True)


def test_workers_encode_a_study_and_a_prediction_as_the_driver_would(scheduler, tiny, tmp_path):
    rows = [(f"P{number:02}", "AB"[number % 2]) for number in range(20)]
    for number, (name, _) in enumerate(rows[1:]):
        save(picture(number, number, (96, 64)), tmp_path / f"cohort/images/{name}/0.png")
    (tmp_path / "cohort/images/P00").mkdir()
    write_slide(tmp_path / "cohort/images/P00/slide.tif", scan(256, 0.5, [(16, 16, 240, 240)], None, 0), 0.5)
    write_table(
        tmp_path / "cohort/labels.csv",
        ["patient_id", "label", "split"],
        [(*row, "test" if n > 15 else "train") for n, row in enumerate(rows)],
    )
    words = ["run", "--data", "cohort", "--encoder", tiny, "--tile", 32, "--mpp", 0.5, "--trials", 1, "--max-epochs", 1]
    address, caches = scheduler.scheduler.address, {name: tmp_path / name for name in ("here", "there")}
    run(tmp_path, *words, "--study", "here", RAAMIL_CACHE=str(caches["here"]))
    expected = run(tmp_path, "predict", "models:/raamil-here@champion", "cohort/images/P00").out

    with dask_worker(scheduler, tmp_path, RAAMIL_CACHE=str(tmp_path / "workers")):
        command = run(
            tmp_path,
            *words,
            "--study",
            "there",
            "--cluster",
            address,
            "--encode-on-cluster",
            RAAMIL_CACHE=str(caches["there"]),
        )
        assert "Encoded 16 images" in command.err
        assert (
            run(tmp_path, "predict", "models:/raamil-there@champion", "cohort/images/P00", "--cluster", address).out
            == expected
        )
        (log,) = scheduler.run(lambda dask_worker: [str(entry) for entry in dask_worker.state.log]).values()
        assert sum("encode" in entry and "put-in-memory" in entry for entry in log) > 4
        (unseen,) = Picture(tmp_path / "elsewhere.png").pieces(Cut((1, 1), (8, 8)), None)
        with (
            closing(cluster.DaskCluster(address, "cpu")) as driver,
            pytest.raises(MachineError, match=r"does not see .*elsewhere\.png"),
        ):
            FoldQueue(driver).run(EncodeJob(None, "", View(), [unseen]))
    here, there = ({path.name: path.read_bytes() for path in cache.rglob("*.tokens")} for cache in caches.values())
    assert here == there != {}
    assert Store(tmp_path, "here").fold_results() == Store(tmp_path, "there").fold_results()


def test_tokens_travel_in_messages_of_bounded_size(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "MESSAGE_BYTES", 1000)
    cache, worker = TokenCache(tmp_path, "e", None, 8), SimpleNamespace(local_directory=tmp_path / "worker")
    keys = {"large": 300, "small": 2, "tiny": 1}
    for key, count in keys.items():
        cache.store(key, torch.randn(count, 8).half(), torch.zeros(count, 2))
    for message in cluster.messages(cache, list(keys)):
        assert sum(len(content) for _, _, content in message) <= 1000
        assert cluster._missing(cache, list(keys), worker)
        cluster._receive(cache, message, worker)
    assert cluster._missing(cache, list(keys), worker) == []


@pytest.mark.slow
def test_many_large_bags_train_on_a_worker_of_2_gb(scheduler, tmp_path, capsys):
    cache, tokens = TokenCache(tmp_path / "cache", "e", None, 1024), torch.randn(3000, 1024).half()
    for number in range(128):
        cache.store(f"bag{number}", tokens, all_cells((50, 60)))
    bags = tuple(DevelopmentBag((f"bag{number}",), number % 2, number % 5) for number in range(128))
    settings = TrainingSettings(max_epochs=1, token_share=0.25, attention_width=16)  # A share keeps most in memory.
    driver = cluster.DaskCluster(scheduler.scheduler.address, "cpu")
    with closing(driver), dask_worker(scheduler, tmp_path, "--memory-limit", "2GB", "--local-directory", tmp_path):
        assert isinstance(FoldQueue(driver).run(FoldJob(cache, bags, TWO_CLASSES, 0, settings, 0)), FoldResult)
        (status,) = scheduler.run(lambda: Path("/proc/self/status").read_text()).values()
    shutil.rmtree(tmp_path)
    assert int(status.partition("VmHWM:")[2].split()[0]) * 1024 < 0.8 * 2e9  # From there on Dask would pause it.
    assert "Warning" not in capsys.readouterr().err


def test_a_users_own_model_trains_on_a_worker_that_never_had_its_file(scheduler, tmp_path):
    cache = TokenCache(tmp_path / "cache", "e", None, 8)
    for number in range(10):
        cache.store(f"bag{number}", torch.randn(6, 8).half(), all_cells((2, 3)))
    bags = tuple(DevelopmentBag((f"bag{number}",), number % 2, number % 5) for number in range(10))
    settings = TrainingSettings(model="own", own_model=OwnModel("gone.py", "Maximum", MAXIMUM, {"k": 2}), max_epochs=2)
    job, driver = (
        FoldJob(cache, bags, TWO_CLASSES, 0, settings, 0),
        cluster.DaskCluster(scheduler.scheduler.address, "cpu"),
    )
    with closing(driver), dask_worker(scheduler, tmp_path):
        assert FoldQueue(driver).run(job).weights == run_job(job, "cpu", 0).weights


def test_a_cluster_with_no_worker_is_reported_and_the_timeout_ends_the_wait(scheduler, capsys):
    with (
        closing(cluster.DaskCluster(scheduler.scheduler.address, "cpu", timeout=1)) as driver,
        pytest.raises(MachineError, match="wall time"),
    ):
        FoldQueue(driver).run(Jobs().job(TrainingSettings(), 0))
    assert capsys.readouterr().err.count("has no worker") == 1
