import signal
from contextlib import ExitStack

import distributed

from tests.processes import Command, free_port, server, wait_for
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
