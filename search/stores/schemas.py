"""Holding a database's tables against the installed MLflow's, before MLflow opens it and migrates it unasked."""

from functools import cache
from pathlib import Path

import mlflow
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from mlflow.store import db_migrations
from mlflow.store.db.db_types import DATABASE_ENGINES
from mlflow.store.db.utils import create_sqlalchemy_engine
from mlflow.utils.uri import get_uri_scheme
from sqlalchemy import make_url

from raamil.errors import InputError
from search.redaction import redacted
from search.stores.locks import file_lock
from search.stores.sqlite_stores import upgrade_tables


def require_installed_schema(uri: str) -> None:
    """An earlier MLflow's SQLite file is upgraded, and a copy kept. Any other database that differs is refused."""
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
