"""The compose file's services, each run natively with its own command, on real PostgreSQL."""

import base64
import os
import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack

import pytest
import requests
import yaml

from tests.cohorts import read_table
from tests.postgres import PASSWORD
from tests.processes import Command, environment, free_port, run, server
from tests.search.conftest import TRIALS
from tests.stores import Store


def test_the_compose_file_is_valid(need, pytestconfig):
    file = pytestconfig.rootpath / "docker/compose.yaml"
    words = [need(shutil.which("docker-compose"), "docker-compose"), "-f", file, "config", "--quiet"]
    subprocess.run(words, env=environment(POSTGRES_PASSWORD="x"), check=True)


@pytest.fixture
def services(pytestconfig):
    return yaml.safe_load((pytestconfig.rootpath / "docker/compose.yaml").read_text())["services"]


def test_the_services_publish_to_localhost_only(services):
    assert [port[:10] for service in services.values() for port in service.get("ports", [])] == ["127.0.0.1:"] * 2


def test_every_server_has_a_health_check(services):
    assert [name for name, service in services.items() if "healthcheck" not in service] == ["search"]


def test_no_two_services_build_one_image(services):
    # Services are built at once, and two that name one image race to tag it.
    tags = [service.get("image", name) for name, service in services.items() if "build" in service]
    assert len(set(tags)) == len(tags) == 5


def test_the_whole_job_on_a_teams_servers(reference, empty, flags, postgres, tmp_path, pytestconfig):
    ports = {"5432": postgres.port, **{port: free_port() for port in ("5000", "5001", "8786", "8790")}}
    given = {
        "POSTGRES_PASSWORD": PASSWORD,
        "RAAMIL_STUDY": "cohort",
        "RAAMIL_FLAGS": shlex.join([*flags, "--trials", str(TRIALS)]),
    }
    text = (pytestconfig.rootpath / "docker/compose.yaml").read_text()
    text = re.sub(r"\b(postgres|mlflow|scheduler):(?=\d{4})", "127.0.0.1:", text).replace("0.0.0.0", "127.0.0.1")
    text = re.sub(rf"\b({'|'.join(ports)})\b", lambda found: str(ports[found[1]]), text)
    text = text.replace("destination /artifacts", f"destination {tmp_path}/artifacts").replace(
        "socket.gethostname()", "'127.0.0.1'"
    )
    text = re.sub(r"\$\{(\w+)(?::[-?]([^}]*))?\}", lambda found: given.get(found[1], found[2]), text)
    services, uri = yaml.safe_load(text)["services"], f"http://127.0.0.1:{ports['5000']}"

    def healthy(name):
        variables = environment()
        variables["PATH"] += f"{os.pathsep}{postgres.programs}"
        return (
            subprocess.run(services[name]["healthcheck"]["test"][1:], env=variables, capture_output=True).returncode
            == 0
        )

    def service(name):
        words = shlex.split(services[name]["command"])
        (tmp_path / name).mkdir(exist_ok=True)
        words += ["--host", "127.0.0.1"] * (words[0] == "dask")
        return server(words, tmp_path / name, lambda: healthy(name), **services[name].get("environment", {}))

    assert healthy("postgres")
    words, variables = shlex.split(services["search"]["command"]), services["search"]["environment"]
    assert words[:3] == ["python", "-m", "search.run"]
    # The first attempt has passwords in both URLs, and loses its tracking server.
    exposed = [word.replace("raamil@", f"raamil:{PASSWORD}@") for word in words[3:]]
    login = {"MLFLOW_TRACKING_URI": uri.replace("//", f"//someone:{PASSWORD}@"), "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
    with ExitStack() as stack:
        for name in ("scheduler", "worker"):
            stack.enter_context(service(name))
        with service("mlflow"):
            first = Command(empty, "run", *exposed, **login).until("Sent the tokens")
            elsewhere = run(empty, "run", *exposed, code=2, RAAMIL_CACHE=str(tmp_path / "another machine"), **login)
            assert "already running" in elsewhere.err
            first.until("trial 1:")
        assert "store failed" in first.finish(code=1).err

        stack.enter_context(service("mlflow"))
        second = run(empty, "run", *words[3:], **variables)
        store = Store(empty, uri=uri)
        assert (len(store.runs("trial")), len(store.versions()), store.looks()) == (TRIALS, 1, ["1"])
        assert {run.info.status for run in store.runs()} == {"FINISHED"}
        assert store.fold_results() == reference.fold_results()
        assert store.runs("holdout")[0].data.metrics == reference.runs("holdout")[0].data.metrics
        assert not list(empty.glob("*.db"))

        assert "--again" in run(empty, "evaluate", "--study", "cohort", code=2, **login).err
        run(empty, "report", "--study", "cohort", **login)
        run(empty, "predict", "models:/raamil-cohort@champion", "cohort/images/pat000", "--out", "p.csv", **login)
        with service("model"):
            images = [
                base64.b64encode(path.read_bytes()).decode() for path in (empty / "cohort/images/pat000").iterdir()
            ]
            body = {"dataframe_records": [{"patient_id": "p", "images": images}]}
            answer = requests.post(f"http://127.0.0.1:{ports['5001']}/invocations", json=body, timeout=60)
        assert answer.json()["predictions"][0]["p_=1+1"] == pytest.approx(
            float(read_table(empty / "p.csv")[0]["p_=1+1"]), abs=1e-4
        )

        stored = [path.read_bytes().decode("latin-1") for path in (tmp_path / "artifacts").rglob("*") if path.is_file()]
        stored += [str(run.to_dictionary()) for run in store.runs()] + [str(store.champion())]
    assert "raamil:***@" in (empty / "report-cohort.html").read_text()
    assert PASSWORD not in "".join(
        [*stored, first.err, second.err, second.out, (empty / "report-cohort.html").read_text()]
    )
