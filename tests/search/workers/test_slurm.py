"""The manual's SLURM recipe, with a stand-in for sbatch that only queues each job's script."""

import os
import re
import shlex
from importlib.util import find_spec

import dask

from tests.processes import DASK_ON_LOCALHOST, server, wait_for


def test_the_manuals_recipe_replaces_a_job_that_has_ended(need, tmp_path, monkeypatch, pytestconfig):
    need(find_spec("dask_jobqueue"), "dask-jobqueue")
    (queue := tmp_path / "queue").mkdir()
    for name, script in {"sbatch": f'cp "$1" "{queue}/$$"; echo "Submitted batch job $$"', "scancel": ""}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    recipe = re.search("### SLURM.*?```python(.*?)```", (pytestconfig.rootpath / "docs/teams.md").read_text(), re.S)[1]
    jobs = int(re.search(r"minimum_jobs=(\d+)", recipe)[1])
    settings = {
        "jobqueue.slurm.scheduler-options": {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"},
        "distributed.deploy.lost-worker-timeout": "100ms",
    }
    names = {"input": print}
    with dask.config.set(settings):
        exec(recipe, names)
        with names["cluster"] as cluster:
            wait_for(lambda: len(list(queue.iterdir())) == jobs)
            words = shlex.split(wait_for(min(queue.iterdir()).read_text).strip().splitlines()[-1])
            with server([*words, *DASK_ON_LOCALHOST], tmp_path, lambda: cluster.scheduler.workers):
                assert len(list(queue.iterdir())) == jobs
            wait_for(lambda: len(list(queue.iterdir())) == jobs + 1, seconds=60)
