"""Running raamil's commands, and the servers around them, as real processes."""

import multiprocessing
import os
import resource
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import requests

from raamil.files import cache_root
from tests import shortcuts
from tests.pauses import signal_all

# Each command is forked from a server that has done the slow imports, which saves seconds a command.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tests.preloaded"])


def environment(**changes):
    base = {name: value for name, value in os.environ.items() if name != "MLFLOW_TRACKING_URI"}
    path = f"{Path(sys.executable).parent}{os.pathsep}{base['PATH']}"
    return base | {"PATH": path, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"} | changes


def _enter(words, folder, variables, logs, file_limit, shortcuts_cache, pause):
    os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    for descriptor, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(f"{logs}/{name}", os.O_WRONLY | os.O_APPEND), descriptor)
    if file_limit:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))
    if shortcuts_cache:
        shortcuts.take(pytest.MonkeyPatch(), shortcuts_cache)
    if pause:
        pause.arm()
    sys.argv = words
    runpy.run_module(f"search.{words[0]}", run_name="__main__")


class Command:
    """``python -m search.<words>``, started in ``folder``. Unless it is ``fresh``, it takes tests/shortcuts.py."""

    def __init__(self, folder, *words, file_limit=None, fresh=False, pause=None, **variables):
        self._logs = tempfile.TemporaryDirectory()
        for name in ("out", "err"):
            Path(self._logs.name, name).touch()
        words = [str(word) for word in words]
        shortcuts_cache = None if fresh else cache_root()
        arguments = (words, folder, environment(**variables), self._logs.name, file_limit, shortcuts_cache, pause)
        self.process = _FORKS.Process(target=_enter, args=arguments)
        self.process.start()

    @property
    def out(self):
        return Path(self._logs.name, "out").read_text()

    @property
    def err(self):
        return Path(self._logs.name, "err").read_text()

    def until(self, text):
        wait_for(lambda: text in self.err or not self.process.is_alive(), pause=0.005)
        assert text in self.err, self.err
        return self

    def is_paused(self):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(self.process.pid).status() == psutil.STATUS_STOPPED
        return False

    def paused(self):
        """Wait until it has frozen as its ``pause`` says."""
        wait_for(lambda: self.is_paused() or not self.process.is_alive(), pause=0.02)
        assert self.is_paused(), self.err
        return self

    def resume(self):
        signal_all([*self.children(), psutil.Process(self.process.pid)], signal.SIGCONT)
        return self

    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def workers(self):
        with suppress(psutil.Error):
            return [child for child in self.children() if "worker_process" in " ".join(child.cmdline())]
        return []

    def stop(self, number):
        """Signal the driver, or for Ctrl-C its whole group, and see that it leaves no process behind."""
        driver = psutil.Process(self.process.pid)
        children = self.children()
        signal_all(children, signal.SIGCONT)  # The system itself would end an orphan that is frozen.
        (os.killpg if number == signal.SIGINT else os.kill)(self.process.pid, number)
        signal_all([driver], signal.SIGCONT)
        self.process.join(60)
        wait_for(lambda: not any(map(_alive, children)), seconds=20)
        return self.process.exitcode

    def finish(self, code=0):
        self.process.join(400)
        if self.process.is_alive():
            self.stop(signal.SIGKILL)
        assert self.process.exitcode == code, self.out + self.err
        assert "Traceback" not in self.err, self.err
        return self


def run(folder, *words, code=0, **options):
    return Command(folder, *words, **options).finish(code)


def overriding(words, **values):
    """A command's words, with these flags at these values. A flag may not be typed twice."""
    words = list(words)
    for name, value in values.items():
        flag = "--" + name.replace("_", "-")
        place = words.index(flag) if flag in words else len(words)
        words[place : place + 2] = [flag, value]
    return words


def _alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def wait_for(condition, seconds=180, pause=0.1):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(pause)
    return result


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def answers(url):
    with suppress(requests.RequestException):
        return requests.get(url, timeout=5).ok
    return False


@contextmanager
def server(words, folder, ready=None, **variables):
    """Run a program until the block ends, and then end all that it started."""
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(words, cwd=folder, env=environment(**variables), stdout=log, stderr=log)
        try:
            if ready is not None:
                wait_for(lambda: process.poll() is not None or ready(), pause=0.3)
            assert process.poll() is None, os.pread(log.fileno(), 100_000, 0).decode()
            yield process
        finally:
            if process.poll() is None:
                for each in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
                    with suppress(psutil.NoSuchProcess):
                        each.kill()
            process.wait()


DASK_ON_LOCALHOST = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextmanager
def dask_scheduler():
    """The client of a scheduler with no workers."""
    import distributed

    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=0, processes=False, **options) as local, local.get_client() as client:
        yield client


def dask_worker(client, folder, *words, **variables):
    words = ["dask", "worker", client.scheduler.address, "--nthreads", "1", "--no-nanny", *words, *DASK_ON_LOCALHOST]
    before = set(client.nthreads())
    return server(words, folder, lambda: client.nthreads().keys() - before, **variables)


@contextmanager
def model_server(model, folder, **variables):
    port = free_port()
    words = ["mlflow", "models", "serve", "-m", model, "--env-manager", "local", "-p", str(port)]
    with server(words, folder, lambda: answers(f"http://127.0.0.1:{port}/ping"), **variables):
        yield f"http://127.0.0.1:{port}"
