"""Printing the studies' links, and then becoming MLflow's UI."""

import os
import socket
import sys

from raamil.errors import InputError
from search import console
from search.command_text import command
from search.reporting import links
from search.stores.locations import Location
from search.stores.tracking import Tracker
from search.study.options import UiOptions
from search.study.stored import all_studies, open_study

HOST = "127.0.0.1"


def open_ui(location: Location, options: UiOptions) -> None:
    """With no study named, the links are the latest one's. A tracking server has its own UI, so none is started."""
    if not location.has_store:
        raise InputError(
            f"There is no {location.database}. Run this in a study's folder, or start one with {command('run')}."
        )
    os.environ["MLFLOW_PORT"] = port = str(options.port or links.port())
    if not location.is_served:
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind((HOST, int(port)))
            except OSError as error:
                raise InputError(f"Port {port} cannot be used ({error.strerror}). Give another with --port.") from None
    studies = [open_study(location, options.study)] if options.study else all_studies(Tracker(location))
    if study := max(studies, key=lambda each: each.run.info.start_time, default=None):
        print(f'Study "{study.plan.name}"')
        for title, text in {"Serve the model": links.serve_command(study), **links.pages(study)}.items():
            print(f"{title}:\n  {text}", flush=True)
    if location.is_served:
        return
    console.say("Starting the UI, which takes a few seconds. Ctrl-C ends it.")
    # In the environment, since a database's URL may hold a password.
    settings = {"MLFLOW_BACKEND_STORE_URI": location.tracking_uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    if location.registry_uri and not location.registry_uri.startswith("http"):
        settings["MLFLOW_REGISTRY_STORE_URI"] = location.registry_uri
    words = [sys.executable, "-m", "mlflow", "ui", "--workers", "1", "--host", HOST, "--port", port]
    os.execve(sys.executable, words, os.environ | settings | {"MLFLOW_DISABLE_TELEMETRY": "true"})
