"""Where a study's state lives: a working folder, and a tracking store in it or on a server."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote

from raamil.errors import InputError
from raamil.files import cache_root
from raamil.outputs import Writer

RECORD_EXPERIMENT = "raamil-holdout-record"
_DATABASES = ("postgres", "mysql", "mssql")


def sqlite_uri(path: Path) -> str:
    from sqlalchemy import URL

    return URL.create("sqlite", database=path.as_posix()).render_as_string()


@dataclass(frozen=True)
class Location:
    """A working folder and its tracking store."""

    folder: Path
    database: Path | None
    """The store's SQLite file, or ``None`` for a server."""
    server: str | None = field(default=None, repr=False)
    """The URL of an MLflow server, or of a database server."""
    registry_uri: str | None = field(default=None, repr=False)
    """Where the models are registered, if not in the tracking store."""

    @classmethod
    def of(cls, folder: Path, tracking_uri: str | None = None) -> "Location":
        folder = folder.expanduser().resolve()
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is not a folder. Give the folder that holds mlflow.db, or a new one.")
        uri = tracking_uri or "sqlite:///mlflow.db"
        if uri.startswith("sqlite:///"):
            file = unquote(uri.removeprefix("sqlite:///").partition("?")[0])
            return cls(folder, (folder / file).resolve())
        if "://" not in uri or uri.startswith("file:"):
            raise InputError(
                f"MLFLOW_TRACKING_URI is {uri}, a plain folder, which has no model registry. "
                "Unset it, or give a sqlite:/// file or a server's URL."
            )
        return cls(folder, None, _store_url(uri, "MLFLOW_TRACKING_URI"))

    @classmethod
    def of_this_process(cls, tracking_uri: str | None = None) -> "Location":
        """Where a command works. Nothing else reads the current folder or MLflow's two URIs."""
        location = cls.of(Path.cwd(), tracking_uri or os.environ.get("MLFLOW_TRACKING_URI"))
        registry = os.environ.get("MLFLOW_REGISTRY_URI")
        return replace(location, registry_uri=_store_url(registry, "MLFLOW_REGISTRY_URI")) if registry else location

    @property
    def tracking_uri(self) -> str:
        return str(self.server) if self.database is None else sqlite_uri(self.database)

    @property
    def is_served(self) -> bool:
        """Whether a server decides where the runs' files go. With a bare database, they go to ``home``."""
        return self.database is None and not str(self.server).startswith(_DATABASES)

    @property
    def has_store(self) -> bool:
        return self.database is None or self.database.exists()

    @property
    def home(self) -> Path:
        """The folder that holds Optuna's own store, and that stored relative paths start from."""
        return self.folder if self.database is None else self.database.parent

    def writer(self, *inputs: Path | None) -> Writer:
        """A writer of outputs that spares this location's stores, the cache, and a command's ``inputs``."""
        names = ("mlflow.db", "optuna.db", "mlruns", ".raamil")
        stores = [folder / name for folder in (self.folder, self.home) for name in names]
        stores += [*cache_root().glob("*-v[0-9]"), *filter(None, [self.database])]
        workspace = self.home if self.database and self.has_store else None
        return Writer(stores, filter(None, inputs), workspace)


def _store_url(uri: str, setting: str) -> str | None:
    return storage_url(uri, setting) if uri.startswith("postgres") else uri


def storage_url(url: str | None, setting: str = "--storage") -> str | None:
    """A database's URL for SQLAlchemy, with the driver that the ``postgres`` extra installs."""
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
        raise InputError(f"{setting} needs a database URL, such as postgresql://user@host/optuna.") from None
    except ImportError as error:
        raise InputError(f"{setting} needs a database driver ({error}). Install raamil's postgres extra.") from None
    return parsed.render_as_string(hide_password=False)


def study_name(given: str | None, cohort: str | None) -> str:
    """``--study``, else the cohort's name, else ``demo``."""
    name = given if given is not None else "demo" if cohort is None else cohort
    if not (name.strip() and name.isprintable() and len(name) <= 200) or name == RECORD_EXPERIMENT:
        raise InputError(f"{name!r} cannot be a study's name. Give --study one of 1 to 200 printable characters.")
    return name
