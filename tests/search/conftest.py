import shutil

import pytest

from tests.cohorts import AWKWARD, add_patients
from tests.processes import run
from tests.stores import Store

TRIALS = 10


@pytest.fixture(scope="session")
def flags(tiny):
    """A quick study on the folder ``cohort``. With ten trials it opens its hold-out."""
    return ["--data", "cohort", "--encoder", tiny, "--max-epochs", "3", "--workers", "1"]


@pytest.fixture(scope="session")
def reference(shared, flags):
    """One finished study, made with no shortcut, for tests to read. Its class names are as awkward as can be."""

    def build(folder):
        add_patients(folder / "cohort", range(36), AWKWARD)
        command = run(folder, "run", *flags, "--trials", TRIALS, fresh=True, RAAMIL_CACHE=str(folder / "cache"))
        (folder / "printed.txt").write_text(command.err + command.out)

    return Store(shared("reference", build))


@pytest.fixture
def copied(reference, tmp_path):
    """A copy of it to change."""
    return Store(shutil.copytree(reference.folder, tmp_path / "copy"))


@pytest.fixture
def empty(tmp_path):
    """A folder with the same cohort and no stores."""
    add_patients(tmp_path / "work/cohort", range(36), AWKWARD)
    return tmp_path / "work"
