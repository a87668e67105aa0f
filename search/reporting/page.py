"""Assembling ``report.html``: one file that needs no network and runs no script."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from search import console
from search.figures import result_figures
from search.figures.style import Drawing
from search.models.cv_summary import FIGURE_NAMES, MODEL_NAMES
from search.models.registry import describe_champion, model_uri
from search.reporting.findings import Findings, Result, gather
from search.reporting.model_card import model_card
from search.reporting.rendering import render
from search.reporting.search_figures import search_figures
from search.reporting.sentences import choices_made, edge_warnings, look_sentences, opening
from search.study.space import describe
from search.study.stored import StoredStudy


@dataclass(frozen=True)
class Report:
    page: bytes
    plots: dict[str, bytes]
    """Those of the search, by name."""
    drawings: list[Drawing]
    """Every one on the page."""


def publish_report(study: StoredStudy) -> Findings:
    console.say("Writing the report.")
    findings = gather(study)
    store_report(findings, build_report(findings))
    return findings


def store_report(findings: Findings, report: Report) -> None:
    """The report goes to the study's run, and the model card to the registry."""
    study, plots = findings.study, {f"plots/{name}.svg": plot for name, plot in report.plots.items()}
    study.tracker.put(study.run, {"report.html": report.page, **plots})
    describe_champion(study, findings.champion, model_card(findings))


def build_report(findings: Findings) -> Report:
    plan, winner, development = findings.study.plan, findings.winner, findings.development
    plots, drawings = search_figures(findings), list[Drawing]()
    folds = [fold for _, fold in sorted(winner.folds.items())] if winner and winner.settings.model == "raa" else []
    reliability = development and result_figures.reliability(development.table, development.calibrated, plan.synthetic)
    page = render(
        "report.html",
        drawings,
        findings=findings,
        plan=plan,
        tags=findings.study.run.data.tags,
        summary=findings.champion.summary,
        model_uri=model_uri(plan.name, findings.champion.version),
        model_names=MODEL_NAMES | findings.champion.summary.names,
        figure_names=FIGURE_NAMES,
        opening=opening(findings),
        choices_made=choices_made(findings),
        looks=[_look(findings, result) for result in findings.results],
        reliability=reliability,
        plots=plots,
        states=Counter(trial.state for trial in findings.trials),
        gates=[fold.history("gate")[fold.best_epoch] for fold in folds],
        edges=edge_warnings(plan.space, winner.values) if winner else [],
        space={name: describe(entry) for name, entry in plan.space.items()},
    )
    return Report(page, plots, drawings)


def _look(findings: Findings, result: Result) -> dict[str, Any]:
    stored, table, synthetic = result.stored, result.assessment.table, findings.study.plan.synthetic
    examples = []
    for example in stored.details["examples"]:
        pairs = []
        for image in example["images"]:
            thumbnail = findings.study.tracker.get(stored.run, image["thumbnail"])
            pairs.append((thumbnail, result_figures.attention_map(thumbnail, image["heat"], example["top"])))
        examples.append(example | {"pairs": pairs, "scale": result_figures.attention_scale(example["top"])})
    external = stored.details.get("subgroups", {}) if stored.look.level == "external" else None
    summary = findings.champion.summary
    names = MODEL_NAMES | summary.names
    return {
        "result": result,
        "sentences": look_sentences(result),
        "models": {summary.rows[0].model: result.figures, **result.baselines},
        "model_names": [summary.name, *(names[name] for name in result.baselines)],
        "subgroups": findings.by_subgroup(result.assessment, external),
        "confusion": result_figures.confusion(result.figures.confusion, table.classes, synthetic),
        "curves": result_figures.curves(table, synthetic),
        "reliability": result_figures.reliability(table, result.assessment.calibrated, synthetic),
        "confidence": result_figures.confidence(table, synthetic),
        "examples": examples,
    }
