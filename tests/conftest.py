import gc
import os
import shutil
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

# The test processes share the cores, so a waiting thread should sleep and not spin. torch reads this when imported.
os.environ.update(OMP_WAIT_POLICY="PASSIVE", OPENBLAS_NUM_THREADS="1")
gc.set_threshold(50_000)  # As the commands do.
_STARTUP = str(Path(__file__).with_name("startup"))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), _STARTUP]))

import search  # noqa: E402, F401  (turns telemetry off before anything imports MLflow)
from tests import cohorts, shortcuts  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

SLOW_FIXTURES = {"flags", "reference", "postgres", "real_cohorts"}
SLOW_TESTS = (
    "tests/search/workflows/",
    "tests/search/models/",
    "tests/search/test_stored.py",
    "test_encoders.py",
    "test_catalogue.py",
    "_released_model_",
    "_released_study_",
    "_the_demo_",
    "_on_32_workers",
)
"""Parts of the ids of the tests that run whole studies, start fresh processes or build real encoders."""


def pytest_collection_finish():
    gc.freeze()  # What the libraries hold need not be looked through again.


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: "test_manual" not in item.nodeid)  # The longest, which must not be left for last.
    for item in items:
        if SLOW_FIXTURES & set(item.fixturenames) or any(part in item.nodeid for part in SLOW_TESTS):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """Builds a folder once for all the test processes."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root

    def once(name, build):
        with FileLock(root / f"{name}.lock"):
            if not (root / f"{name}.done").exists():
                shutil.rmtree(root / name, ignore_errors=True)
                (root / name).mkdir()
                build(root / name)
                (root / f"{name}.done").touch()
        return root / name

    return once


@pytest.fixture(scope="session", autouse=True)
def _session_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        cache = tmp_path_factory.mktemp("cache")
        patch.setenv("RAAMIL_CACHE", str(cache))
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        yield cache


@pytest.fixture(scope="session", autouse=True)
def _shortcuts(_session_cache):
    with pytest.MonkeyPatch.context() as patch:
        shortcuts.take(patch, _session_cache)
        yield patch


@pytest.fixture
def fresh(_shortcuts, _session_cache):
    """For this test, workers and the trial of a model have processes of their own."""
    _shortcuts.undo()
    yield
    shortcuts.take(_shortcuts, _session_cache)


@pytest.fixture(scope="session")
def tiny(shared):
    """The tiny encoder's name."""
    return f"local-dir:{shared('tiny', cohorts.tiny_encoder)}"


@pytest.fixture(scope="session")
def need():
    """Skips a test whose outside requirement is missing; with RAAMIL_TEST_ALL set, fails it."""

    def check(found, what):
        if not found:
            (pytest.fail if os.environ.get("RAAMIL_TEST_ALL") else pytest.skip)(f"needs {what}")
        return found

    return check


@pytest.fixture(scope="session")
def real_cohorts(need):
    return Path(need(os.environ.get("RAAMIL_TEST_COHORTS"), "RAAMIL_TEST_COHORTS: see docs/architecture.md"))
