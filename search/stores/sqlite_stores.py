"""Creating the embedded stores safely, and following them when their folder has moved."""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from raamil.errors import InputError
from raamil.files import PRIVATE_FILE, close_to_others
from search.console import say
from search.stores.locations import sqlite_uri
from search.stores.locks import file_lock

OWN_EXPERIMENT = "raamil.id"
"""The tag on each experiment that raamil made."""

_ARTIFACT_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
    ("model_versions", "source"),
)


def create_once(database: Path, create: Callable[[str], None]) -> None:
    """Build the schema under another name and then rename it. Neither a race nor a kill leaves half of one."""
    if database.exists():
        close_to_others(database)  # Earlier releases left it open.
        return
    with file_lock(database.parent, "create"):
        if not database.exists():
            draft = database.parent / ".raamil" / f"{database.name}.draft"
            for leftover in draft.parent.glob(f"{draft.name}*"):
                leftover.unlink()
            draft.touch(PRIVATE_FILE)
            create(sqlite_uri(draft))
            draft.replace(database)


def follow_move(database: Path) -> None:
    """MLflow stores absolute artifact paths. Point them at the ``mlruns`` beside the database."""
    here = database.parent / "mlruns"
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        rows = connection.execute(
            "SELECT artifact_location FROM experiments JOIN experiment_tags USING (experiment_id) WHERE key = ?",
            [OWN_EXPERIMENT],
        )
        locations = [location.rpartition("/") for (location,) in rows if location.startswith("file:")]
        for _, _, name in locations:
            close_to_others(here / name)  # Earlier releases left it open.
        for old in {parent for parent, _, _ in locations} - {here.as_uri()}:
            if not any((here / name).is_dir() for _, _, name in locations):
                raise InputError(f"{database} was moved without its mlruns folder. Bring that from {old} too.")
            for table, column in _ARTIFACT_COLUMNS:
                connection.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column}, 1, length(:old)) = :old",
                    {"old": f"{old}/", "new": f"{here.as_uri()}/"},
                )
            say(f"This folder was moved or copied. Its runs and models now use {here}.")
