import shutil
from contextlib import closing
from dataclasses import replace

from raamil.features.cache import TokenCache
from raamil.nn.settings import TrainingSettings
from raamil.training.jobs import DevelopmentBag
from search.workers.fold_queue import Task
from search.workers.local_pool import LocalPool
from tests.processes import wait_for
from tests.search.tuning.simulation import Jobs


def test_a_read_only_install_keeps_numbas_cache_beside_the_tokens(tmp_path, monkeypatch, pytestconfig, fresh):
    # Permissions do not bind root, so a file stands in the way of each folder that Numba would write to.
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(pytestconfig.rootpath / "raamil", tmp_path / "site/raamil", ignore=ignored)
    (blocked := tmp_path / "site/raamil/training/__pycache__").touch()
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setenv("XDG_CACHE_HOME", str(blocked))
    monkeypatch.setenv("HOME", str(blocked))
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)

    # Numba looks for its folder on import. The job then stops at its missing tokens, before any compiling.
    cache = TokenCache(tmp_path / "cache", "encoder", (3, 3), 8)
    bags = tuple(DevelopmentBag(("absent",), number % 2, number % 5) for number in range(10))
    with closing(LocalPool(1, "cpu")) as pool:
        pool.submit(Task(replace(Jobs().job(TrainingSettings(), 0), cache=cache, bags=bags), print))
        ((_, lost),) = wait_for(pool.collect)
    assert "absent" in lost.reason
    assert list(cache.root.glob("numba/training_*"))
