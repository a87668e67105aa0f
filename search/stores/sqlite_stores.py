"""Creating the embedded stores safely, and following a store when its folder has moved or MLflow has changed."""

import sqlite3
import subprocess
import sys
from collections.abc import Callable
from contextlib import closing
from functools import cache
from pathlib import Path

import mlflow
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from mlflow.store import db_migrations
from mlflow.store.db.db_types import DATABASE_ENGINES
from mlflow.store.db.utils import create_sqlalchemy_engine
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
from mlflow.utils.uri import get_uri_scheme
from sqlalchemy import make_url

from raamil.errors import InputError
from raamil.files import PRIVATE_FILE, cache_root, close_to_others
from search.console import say
from search.redaction import redacted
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


def create_once(database: Path, create: Callable[[Path], None]) -> None:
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
            create(draft)
            draft.replace(database)


def create_mlflow_store(database: Path) -> None:
    """As a copy of an empty one in the cache: MLflow builds its tables by replaying all of its migrations."""

    def copy(draft: Path) -> None:
        empty = cache_root() / "stores-v1" / f"mlflow-{mlflow.__version__}.db"
        create_once(empty, lambda new: SqlAlchemyStore(sqlite_uri(new), new.parent.as_uri()).engine.dispose())
        draft.write_bytes(empty.read_bytes())
        with closing(sqlite3.connect(draft)) as connection, connection:
            default = (database.parent / "mlruns" / "0").as_uri()
            connection.execute("UPDATE experiments SET artifact_location = ?", [default])

    create_once(database, copy)


def upgrade_tables(database: Path) -> None:
    """Bring a store to the installed MLflow's tables. A copy is migrated, so a failure or a kill changes nothing.

    The caller holds the folder's ``create`` lock.
    """
    draft = database.parent / ".raamil" / f"{database.name}.draft"
    backup = Path(f"{database}.before-{mlflow.__version__}")
    _copy(database, draft)
    words = [sys.executable, "-P", "-m", "mlflow", "db", "upgrade", sqlite_uri(draft)]
    if (done := subprocess.run(words, capture_output=True, text=True, check=False)).returncode != 0:
        draft.unlink()
        cause = done.stderr.strip().rpartition("\n")[2]
        raise InputError(
            f"{database} cannot be upgraded for MLflow {mlflow.__version__}, and is unchanged ({cause}). "
            "Install the MLflow that wrote it."
        )
    if not (backup.exists() and backup.stat().st_size):
        _copy(database, backup)
    _copy(draft, database)
    draft.unlink()
    say(f"Upgraded {database} for MLflow {mlflow.__version__}. {backup.name} is how it was, and may be deleted.")


def _copy(source: Path, target: Path) -> None:
    """In one transaction."""
    target.touch(PRIVATE_FILE)
    with closing(sqlite3.connect(source, timeout=60)) as old, closing(sqlite3.connect(target, timeout=60)) as new:
        old.backup(new)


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


def require_installed_schema(uri: str) -> None:
    """Hold a database's tables against the installed MLflow's, before MLflow opens it and migrates it unasked.

    An earlier MLflow's SQLite file is upgraded, and a copy kept. Any other database that differs is refused.
    """
    if get_uri_scheme(uri) not in DATABASE_ENGINES:
        return
    file = Path(str(make_url(uri).database)) if uri.startswith("sqlite") else None
    if file and not file.exists():
        return
    installed, *earlier = _known_revisions()
    found = _revision_of(uri)
    if found in (None, installed):
        return
    if found not in earlier:
        raise InputError(
            f"The tables of {file or redacted(uri)} are unknown to MLflow {mlflow.__version__}, and are unchanged. "
            "If a later MLflow wrote them, install that release, or run: pip install --upgrade mlflow"
        )
    if file is None:
        raise InputError(
            f"The tables of {redacted(uri)} are those of an MLflow before {mlflow.__version__}, and are unchanged: "
            "an upgrade would lock out everyone who has that release. Install the MLflow that your team uses. Or have "
            "everyone upgrade, and the database's owner back it up and run: mlflow db upgrade URL"
        )
    with file_lock(file.parent, "create"):
        if _revision_of(uri) == found:  # Another command may have upgraded it, and be writing to it by now.
            upgrade_tables(file)


@cache
def _known_revisions() -> list[str]:
    """The latest first."""
    return [script.revision for script in ScriptDirectory(Path(db_migrations.__file__).parent).walk_revisions()]


def _revision_of(uri: str) -> str | None:
    """``None`` for a new database."""
    engine = create_sqlalchemy_engine(uri)
    try:
        with engine.connect() as connection:
            return MigrationContext.configure(connection).get_current_revision()
    finally:
        engine.dispose()
