"""Where a study's state lives: the working folder, unless MLFLOW_TRACKING_URI says otherwise."""

import os
from pathlib import Path
from urllib.parse import quote, unquote

from raamil.errors import InputError
from raamil.files import fingerprint

RECORD_EXPERIMENT = "raamil-holdout-record"


def sqlite_uri(path: Path) -> str:
    from sqlalchemy import URL

    return URL.create("sqlite", database=path.as_posix()).render_as_string()


def local_database() -> Path | None:
    """The SQLite file of the tracking store, or ``None`` for a server."""
    uri = os.environ.get("MLFLOW_TRACKING_URI") or "sqlite:///mlflow.db"
    if uri.startswith("sqlite:///"):
        return Path(unquote(uri.removeprefix("sqlite:///").partition("?")[0])).resolve()
    if "://" not in uri or uri.startswith("file:"):
        raise InputError(
            f"MLFLOW_TRACKING_URI is {uri}, a plain folder, which has no model registry. "
            "Unset it, or give a sqlite:/// file or a server's URL."
        )
    return None


def tracking_uri() -> str:
    database = local_database()
    return os.environ["MLFLOW_TRACKING_URI"] if database is None else sqlite_uri(database)


def store_exists() -> bool:
    database = local_database()
    return database is None or database.exists()


def home() -> Path:
    """The folder that holds Optuna's own store, and that stored relative paths start from."""
    database = local_database()
    return Path.cwd() if database is None else database.parent


def storage_url(url: str | None) -> str | None:
    """``--storage`` as SQLAlchemy should get it, with the driver that the ``postgres`` extra installs."""
    if url is None:
        return None
    from sqlalchemy import make_url
    from sqlalchemy.exc import ArgumentError

    try:
        parsed = make_url(url)
        if parsed.drivername in ("postgres", "postgresql"):
            parsed = parsed.set(drivername="postgresql+psycopg2")
        parsed.get_dialect().import_dbapi()
    except (ArgumentError, ValueError):
        raise InputError("--storage needs a database URL, such as postgresql://user@host/optuna.") from None
    except ImportError as error:
        raise InputError(f"--storage needs a database driver ({error}). Install raamil's postgres extra.") from None
    return parsed.render_as_string(hide_password=False)


def study_name(given: str | None, data: Path | None) -> str:
    """``--study``, else the name of the cohort's folder as it was typed, else ``demo``."""
    name = given if given is not None else "demo" if data is None else Path(os.path.normpath(data.absolute())).name
    if not (name.strip() and name.isprintable() and len(name) <= 200) or name == RECORD_EXPERIMENT:
        raise InputError(f"{name!r} cannot be a study's name. Give --study one of 1 to 200 printable characters.")
    return name


def file_name(text: str) -> str:
    """Users' text as one harmless path component. Different texts keep different names."""
    name = "".join(c if c.isalnum() or c in "-_ .()" else quote(c, safe="", errors="replace") for c in text)
    if name.startswith("."):
        name = f"%2E{name[1:]}"
    if len(name.encode()) <= 150:
        return name
    return f"{name[:30]}~{fingerprint(text)}"
