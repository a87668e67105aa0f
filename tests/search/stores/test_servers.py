"""MLflow servers, and what they refuse."""

import re
import shlex
import signal
from contextlib import contextmanager

import requests

from search.stores.sqlite_stores import create_mlflow_store
from tests.cohorts import AWKWARD, add_patients
from tests.pauses import Pause
from tests.processes import Command, answers, free_port, run, server

PASSWORD = "a password of some length"


@contextmanager
def mlflow_server(folder, *words, **variables):
    folder.mkdir()
    uri = f"http://127.0.0.1:{(port := free_port())}"
    words = ["mlflow", "server", "--port", str(port), "--workers", "1", "--backend-store-uri", "sqlite:///s.db", *words]
    with server(words, folder, lambda: answers(f"{uri}/health"), **variables):
        yield uri


def test_the_manuals_server_shows_its_runs_to_a_browser_on_another_machine(tmp_path, pytestconfig):
    def search_runs(origin):
        headers = {"Host": f"pathology:{port}", "Origin": origin}
        return requests.post(f"{uri}/ajax-api/2.0/mlflow/runs/search", json={"experiment_ids": ["0"]}, headers=headers)

    port = free_port()
    uri = f"http://127.0.0.1:{port}"
    manual = (pytestconfig.rootpath / "docs/teams.md").read_text().replace("\\\n", "")
    line = re.search("^mlflow server .*", manual, re.MULTILINE)[0]
    line = line.replace("0.0.0.0", "127.0.0.1").replace("5000", str(port)).replace("SERVER", "pathology")
    line = re.sub(r"postgresql\S+", "sqlite:///s.db", line).replace("/srv/", "")
    create_mlflow_store(tmp_path / "s.db")
    with server([*shlex.split(line), "--workers", "1"], tmp_path, lambda: answers(f"{uri}/health")):
        assert search_runs(f"http://pathology:{port}").status_code == 200
        assert search_runs("http://another-site").status_code == 403


def test_a_second_user_is_told_to_ask_for_the_holdout_record(empty, flags, tmp_path):
    (settings := tmp_path / "auth.ini").write_text(
        "[mlflow]\ndefault_permission = READ\ndatabase_uri = sqlite:///users.db\nadmin_username = admin\n"
        f"admin_password = {PASSWORD}\nauth_cache_ttl_seconds = 600\n"
    )
    variables = {"MLFLOW_AUTH_CONFIG_PATH": str(settings), "MLFLOW_FLASK_SERVER_SECRET_KEY": "secret"}
    with mlflow_server(tmp_path / "server", "--app-name", "basic-auth", **variables) as uri:
        login = {"MLFLOW_TRACKING_URI": uri, "MLFLOW_TRACKING_PASSWORD": PASSWORD}
        for name in ("first", "second"):
            user = {"username": name, "password": PASSWORD}
            requests.post(f"{uri}/api/2.0/mlflow/users/create", json=user, auth=("admin", PASSWORD)).raise_for_status()
        words = ["run", *flags, "--trials", 1, "--study"]
        first = Command(empty, *words, "first", pause=Pause("Encoded"), MLFLOW_TRACKING_USERNAME="first", **login)
        first.paused().stop(signal.SIGKILL)
        add_patients(empty / "cohort", range(50), AWKWARD)
        refused = run(empty, *words, "second", code=1, MLFLOW_TRACKING_USERNAME="second", **login)
    assert "EDIT" in refused.err
    assert "hold-out record" in refused.err
    assert not re.search("disk|Searching|Encoded", refused.err)
