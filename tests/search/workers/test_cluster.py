import signal
from contextlib import ExitStack, closing

import distributed
import pytest

import raamil
from raamil.errors import InputError, MachineError
from raamil.nn.settings import TrainingSettings
from search.workers import cluster
from search.workers.fold_queue import FoldQueue, Lost, Task
from tests.processes import Command, free_port, server, wait_for
from tests.search.tuning.simulation import Jobs
from tests.stores import Store

LOCAL = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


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
            return stack.enter_context(server([*words, *LOCAL], home, RAAMIL_CACHE=str(home / "unused")))

        stack.enter_context(server(["dask", "scheduler", "--port", str(port), *LOCAL], tmp_path))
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
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=0, processes=False, **options) as local, local.get_client() as client:
        yield client


def worker_of(scheduler, folder, **variables):
    words = ["dask", "worker", scheduler.scheduler.address, "--nthreads", "1", "--no-nanny", *LOCAL]
    return server(words, folder, scheduler.nthreads, **variables)


def test_a_worker_with_the_released_raamil_is_refused_by_its_version(scheduler, tmp_path):
    (tmp_path / "raamil.py").write_text('__version__ = "0.1.0"')  # Like that release, it has none of today's modules.
    driver = cluster.DaskCluster(scheduler.scheduler.address, "cpu")
    refusal = pytest.raises(InputError, match=rf"has raamil 0\.1\.0\. Install {raamil.__version__} there")
    with closing(driver), worker_of(scheduler, tmp_path, PYTHONPATH=str(tmp_path)), refusal:
        FoldQueue(driver).run(Jobs().job(TrainingSettings(), 0))


def test_a_worker_that_pauses_for_memory_is_named_and_gives_its_fold_back(scheduler, tmp_path, monkeypatch, capsys):
    def limit_memory(size, status):
        scheduler.run(lambda dask_worker: setattr(dask_worker.memory_manager, "memory_limit", size))
        wait_for(lambda: [facts["status"] for facts in scheduler.scheduler_info()["workers"].values()] == [status])

    driver = cluster.DaskCluster(scheduler.scheduler.address, "cpu")
    with closing(driver), worker_of(scheduler, tmp_path):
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
