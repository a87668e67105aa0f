import pytest

from tests.postgres import find_initdb, postgres_server


@pytest.fixture
def postgres(need, pytestconfig):
    script = (pytestconfig.rootpath / "docker/create-optuna.sql").read_text()
    with postgres_server(need(find_initdb(), "PostgreSQL"), script) as server:
        yield server
