"""The links and commands that take a user from a finished study to the UI and the server."""

import os
import re
import shlex
from urllib.parse import quote, urlencode

from search.models.registry import find_champion, model_name, model_uri
from search.stores.saved_views import TAG_PREFIX, chart_view, column, table_view
from search.stores.tracking import DESCRIPTION
from search.study.space import searched
from search.study.stored import SYNTHETIC, StoredStudy
from search.tuning.driver import FOLDS_DONE, MEAN_SO_FAR, STANDING
from search.tuning.trials import ranked, stored_trials

_USUAL_PORT = "5000"
_RANKED, _COMPARED = "ranked", "compared"
_TRIALS = "tags.level = 'trial'"


def port() -> str:
    """``mlflow ui`` reads the same variable. macOS keeps the usual port for AirPlay."""
    return os.environ.get("MLFLOW_PORT") or _USUAL_PORT


def _address(uri: str) -> str:
    """Where a store's UI is, without the login that its URL may hold."""
    return re.sub(r"://\S*@", "://", uri).rstrip("/") if uri.startswith("http") else f"http://127.0.0.1:{port()}"


def _route(path: str, **query: str) -> str:
    # Without the workflow type, a new browser opens on MLflow's empty GenAI page.
    return f"#/{path}?{urlencode({**query, 'workflowType': 'machine_learning'}, quote_via=quote)}"


def _page(study: StoredStudy, path: str, **query: str) -> str:
    return f"{_address(study.tracker.uri)}/{_route(path, **query)}"


def pages(study: StoredStudy) -> dict[str, str]:
    """The study's pages in the UI, by title. The two of its trials need ``publish_views``."""
    runs = f"experiments/{study.experiment}/runs"
    registry = _address(study.tracker.location.registry_uri or study.tracker.uri)
    model = f"models/{quote(model_name(study.plan.name), safe='')}"
    return {
        "The report": _page(study, f"{runs}/{study.run.info.run_id}/artifacts/report.html"),
        "The trials, ranked": _page(study, runs, viewStateShareKey=_RANKED),
        "The trials, compared": _page(study, runs, viewStateShareKey=_COMPARED, compareRunsMode="CHART"),
        "The registered model": f"{registry}/{_route(model)}",
    }


def publish_views(study: StoredStudy) -> None:
    """Save the views of the trials, and describe the experiment. A description that a user wrote is kept below."""
    settings, score = list(searched(study.plan.space)), f"cv_{study.plan.maximises.key}"
    has_ranks = _rank_trials(study)
    columns = _ranked_columns(study, score)
    tags = {
        TAG_PREFIX + _RANKED: table_view(_TRIALS, "rank" if has_ranks else score, columns, rising=has_ranks),
        TAG_PREFIX + _COMPARED: chart_view(_TRIALS, score, settings),
    }
    stored = study.tracker.client.get_experiment(study.experiment).tags
    tags[DESCRIPTION] = _description(study, stored.get(DESCRIPTION, ""))
    for name, value in tags.items():
        if stored.get(name) != value:
            study.tracker.client.set_experiment_tag(study.experiment, name, value)


def _rank_trials(study: StoredStudy) -> bool:
    """Once there is a champion. By score alone, the UI would put the latest of tied trials first."""
    champion = find_champion(study)
    first = champion and champion.summary.trial
    trials = stored_trials(study)
    order = sorted((trial.number for trial in ranked(trials)), key=lambda number: number != first)
    for trial in trials:
        standing = "champion" if trial.number == first else trial.state
        rank = {"rank": order.index(trial.number) + 1} if champion and trial.number in order else {}
        if standing != trial.run.data.tags.get(STANDING) or not rank.items() <= trial.run.data.metrics.items():
            study.tracker.log(trial.run, metrics=rank, tags={STANDING: standing})
    return champion is not None


def _ranked_columns(study: StoredStudy, other: str) -> dict[str, int]:
    """A new browser of 1280 px gives the table 700: room for the state, one score and the paper's four settings."""
    score = MEAN_SO_FAR.format(study.plan.maximises.flag)  # A pruned trial has only this one.
    if any(other in run.data.metrics and score not in run.data.metrics for run in study.runs("trial")):
        score, other = other, score  # Trials from raamil 0.1.
    widths = {column("tags", STANDING): 85, column("metrics", score): 80}
    for name, entry in searched(study.plan.space).items():
        may_have_exponent = isinstance(entry, dict) and entry["log"]
        widths[column("params", name)] = 190 if may_have_exponent else 75
    return widths | {column("metrics", FOLDS_DONE): 60, column("metrics", other): 130}


def _description(study: StoredStudy, earlier: str) -> str:
    """Markdown with none of the user's names in it, and with links that hold under any address of the UI."""
    base = f"{_address(study.tracker.uri)}/"
    line = " | ".join(f"[{title}]({link.removeprefix(base)})" for title, link in pages(study).items())
    sentences = [line, SYNTHETIC] if study.plan.synthetic else [line]
    kept = [part for part in earlier.split("\n\n") if part and part != SYNTHETIC and "[The report](#/" not in part]
    return "\n\n".join([" ".join(sentences), *kept])


def serve_command(study: StoredStudy) -> str:
    model = shlex.quote(model_uri(study.plan.name))
    return f"MLFLOW_DISABLE_TELEMETRY=true mlflow models serve -m {model} --env-manager local -p 5001"
