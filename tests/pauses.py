"""Having a command freeze at a chosen moment, so that a test can strike there on a machine of any speed."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import psutil

from search.workers.local_pool import LocalPool


def at_once(freeze):
    freeze()


def in_a_fold(freeze):
    """When a worker next has one in hand."""
    collect = LocalPool.collect

    def frozen_first(pool):
        if not pool.has_room():
            freeze()
        return collect(pool)

    LocalPool.collect = frozen_first


def in_the_proof(freeze):
    """When a new interpreter has been started to try the model."""
    wait = subprocess.Popen.wait

    def frozen_first(child, timeout=None):
        if child.args[0] == sys.executable and "-c" in child.args:
            freeze()
        return wait(child, timeout)

    subprocess.Popen.wait = frozen_first


@dataclass
class Pause:
    after: str
    """What the command must have printed."""
    moment: Callable = at_once
    times: float = 1

    def arm(self):
        """Called in the command's process."""
        write = sys.stderr.write

        def watching(text):
            count = write(text)
            if self.after in text:
                del sys.stderr.write
                sys.stderr.flush()
                self.moment(self._freeze)
            return count

        sys.stderr.write = watching

    def _freeze(self):
        if self.times > 0:
            self.times -= 1
            signal_all(psutil.Process().children(recursive=True), signal.SIGSTOP)
            os.kill(os.getpid(), signal.SIGSTOP)


def signal_all(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
