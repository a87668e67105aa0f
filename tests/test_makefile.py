"""``make install`` on a project with no dependencies, whose installer is a script."""

import os
import shutil
import subprocess
import sys

import pytest

# Stands for a Python whose venv module makes an environment with the given pip.
PYTHON = """#!/bin/sh
if [ "$1" != -m ]; then exec {real} -c "import sys; sys.version_info = {version}; $2"; fi
shift 2; {real} -m venv --without-pip "$@"
printf '#!/bin/sh\\nexit {pip_exit}' > .venv/bin/pip; chmod +x .venv/bin/pip
"""


@pytest.fixture
def make(tmp_path, pytestconfig, need):
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(pytestconfig.rootpath / name, tmp_path)

    def call(*words, version=(3, 12), pip_exit=0):
        (tmp_path / "python").write_text(PYTHON.format(real=sys.executable, version=version, pip_exit=pip_exit))
        (tmp_path / "python").chmod(0o755)
        command = [need(shutil.which("make"), "make"), *words, "PYTHON=./python"]
        return subprocess.run(command, cwd=tmp_path, env={"PATH": os.defpath}, capture_output=True, text=True)

    return call


@pytest.mark.parametrize("version", [(3, 10), (3, 15)])
def test_an_unsupported_python_is_refused_before_anything_is_made(make, tmp_path, version):
    assert "needs Python 3.11 to 3.14" in make("install", version=version).stderr
    assert not (tmp_path / ".venv").exists()


def test_a_failed_first_install_is_not_kept_and_a_working_one_is(make, tmp_path):
    assert "The install failed" in make("install", pip_exit=1).stderr
    (mark := tmp_path / ".venv/mark").touch()
    assert (make("install").returncode, mark.exists()) == (0, False)
    mark.touch()
    assert (make(".venv/.test").returncode, mark.exists()) == (0, True)


def test_port_reaches_the_ui(make):
    printed = make("--dry-run", "demo", "ui", "PORT=5123").stdout
    assert "raamil ui --port 5123" in printed
