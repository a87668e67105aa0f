"""Databases whose tables are those of another release of MLflow."""

import subprocess
from dataclasses import replace

import alembic.command
import pytest
from alembic.script import ScriptDirectory
from mlflow.store.db.utils import _get_alembic_config
from sqlalchemy import NullPool, create_engine, inspect, text

from raamil.errors import InputError
from search.stores.locations import Location, sqlite_uri, storage_url
from search.stores.sqlite_stores import create_mlflow_store
from search.stores.tracking import Tracker
from tests.postgres import PASSWORD


def tables(url):
    return set(inspect(create_engine(url, poolclass=NullPool)).get_table_names())


def make_earlier(url):
    """Undo migrations until a table is missing, which is when MLflow migrates a database unasked."""
    today, config = tables(url), _get_alembic_config(url)
    for script in ScriptDirectory.from_config(config).walk_revisions():
        alembic.command.downgrade(config, script.down_revision)
        if today - tables(url):
            return


def make_later(url):
    with create_engine(url, poolclass=NullPool).begin() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = 'of the future'"))


@pytest.mark.parametrize(("change", "fix"), [(make_earlier, "mlflow db upgrade"), (make_later, "--upgrade mlflow")])
def test_a_teams_database_of_another_mlflow_is_refused_and_unchanged(postgres, tmp_path, change, fix):
    def dump():
        words = [postgres.programs / "pg_dump", postgres.url("mlflow")]
        lines = subprocess.check_output(words, text=True).splitlines()
        return [line for line in lines if "restrict " not in line]  # Each dump has a random key there.

    url = storage_url(postgres.url("mlflow"))
    as_tracking_store = Location.of(tmp_path, url)
    as_registry = replace(Location.of(tmp_path), registry_uri=url)
    Tracker(as_tracking_store).create_experiment("a colleague's")
    assert Tracker(as_registry).client.search_registered_models() == []

    change(url)
    before = dump()
    for location in (as_tracking_store, as_registry):
        with pytest.raises(InputError, match=f"/mlflow .*unchanged.*{fix}") as refusal:
            Tracker(location)
        assert PASSWORD not in str(refusal.value)
    assert dump() == before


@pytest.mark.parametrize("name", ["mlflow.db", "registry.db"])
def test_a_copy_is_kept_of_an_sqlite_store_that_lacks_a_table(tmp_path, name):
    create_mlflow_store(tmp_path / name)
    url = sqlite_uri(tmp_path / name)
    today = tables(url)
    make_earlier(url)
    earlier = tables(url)
    Tracker(replace(Location.of(tmp_path), registry_uri=url))
    (copy,) = tmp_path.glob("*.before-*")
    assert (tables(url), tables(sqlite_uri(copy))) == (today, earlier)
