"""Assembling ``report.html``: one file that needs no network and runs no script."""

import base64
from collections import Counter
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from raamil.features.view import describe_view
from search import console
from search.figures import result_figures
from search.models.cv_summary import FIGURE_NAMES, MODEL_NAMES
from search.models.registry import model_uri
from search.reporting import links
from search.reporting.findings import Findings, Result, gather
from search.reporting.search_figures import search_figures
from search.reporting.sentences import edge_warnings, look_sentences, opening
from search.study.space import describe
from search.study.stored import StoredStudy


def publish_report(study: StoredStudy) -> Findings:
    console.say("Writing the report.")
    findings = gather(study)
    study.tracker.put(study.run, report_files(findings))
    return findings


def report_files(findings: Findings) -> dict[str, bytes]:
    """The report and the search plots, by their names in the study's run."""
    study, plan, winner = findings.study, findings.study.plan, findings.winner
    plots = search_figures(findings)
    environment = Environment(
        loader=PackageLoader("search.reporting", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"data_uri": _data_uri, "model_name": MODEL_NAMES.get, "describe_view": describe_view}
    folds = [fold for _, fold in sorted(winner.folds.items())] if winner and winner.settings.model == "raa" else []
    page = environment.get_template("report.html").render(
        findings=findings,
        plan=plan,
        tags=study.run.data.tags,
        summary=findings.champion.summary,
        model_uri=model_uri(plan.name, findings.champion.version),
        model_names=MODEL_NAMES,
        figure_names=FIGURE_NAMES,
        opening=opening(findings),
        looks=[_look(findings, result) for result in findings.results],
        plots=plots,
        states=Counter(trial.state for trial in findings.trials),
        top=[(trial, links.run_link(study, trial.run)) for trial in findings.ranked[:10]],
        gates=[fold.history("gate")[fold.best_epoch] for fold in folds],
        edges=edge_warnings(plan.space, winner.values) if winner else [],
        space={name: describe(entry) for name, entry in plan.space.items()},
    )
    return {
        "report.html": page.encode(errors="backslashreplace"),
        **{f"plots/{n}.svg": plot for n, plot in plots.items()},
    }


def _look(findings: Findings, result: Result) -> dict[str, Any]:
    stored, synthetic = result.stored, findings.study.plan.synthetic
    examples = []
    for example in stored.details["examples"]:
        pairs = []
        for image in example["images"]:
            thumbnail = findings.study.tracker.get(stored.run, image["thumbnail"])
            pairs.append((thumbnail, result_figures.attention_map(thumbnail, image["heat"], example["top"])))
        examples.append(example | {"pairs": pairs, "scale": result_figures.attention_scale(example["top"])})
    return {
        "result": result,
        "sentences": look_sentences(result),
        "models": {findings.champion.summary.rows[0].model: result.figures, **result.baselines},
        "confusion": result_figures.confusion(result.figures.confusion, stored.table.classes, synthetic),
        "curves": result_figures.curves(stored.table, synthetic),
        "confidence": result_figures.confidence(stored.table, synthetic),
        "examples": examples,
    }


def _data_uri(content: bytes) -> str:
    kind = "jpeg" if content.startswith(b"\xff\xd8") else "svg+xml"
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
