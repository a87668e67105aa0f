"""Assembling ``report.html``: one file that needs no network and runs no script."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from search import console
from search.figures import result_figures
from search.figures.style import Drawing
from search.models.cv_summary import FIGURE_NAMES, MODEL_NAMES, ONE_FOLDS_MODEL
from search.models.registry import describe_champion, model_uri
from search.reporting.model_card import model_card
from search.reporting.rendering import render
from search.reporting.search_figures import search_figures
from search.reporting.sentences import choices_made, edge_warnings, look_sentences, opening
from search.reporting.study_results import LookResult, StudyResults, gather
from search.study.space import describe
from search.study.stored import StoredStudy


@dataclass(frozen=True)
class Report:
    page: bytes
    plots: dict[str, bytes]
    """Those of the search, by name."""
    drawings: list[Drawing]
    """Every one on the page."""


def publish_report(study: StoredStudy) -> StudyResults:
    console.say("Writing the report.")
    results = gather(study)
    store_report(results, build_report(results))
    return results


def store_report(results: StudyResults, report: Report) -> None:
    """The report goes to the study's run, and the model card to the registry."""
    study, plots = results.study, {f"plots/{name}.svg": plot for name, plot in report.plots.items()}
    study.tracker.put(study.run, {"report.html": report.page, **plots})
    describe_champion(study, results.champion, model_card(results))


def build_report(results: StudyResults) -> Report:
    plan, winner, development = results.study.plan, results.winner, results.development
    plots, drawings = search_figures(results), list[Drawing]()
    folds = [fold for _, fold in sorted(winner.folds.items())] if winner and winner.settings.model == "raa" else []
    reliability = development and result_figures.reliability(development.table, development.calibrated, plan.synthetic)
    page = render(
        "report.html",
        drawings,
        results=results,
        plan=plan,
        tags=results.study.run.data.tags,
        summary=results.champion.summary,
        model_uri=model_uri(plan.name, results.champion.version),
        model_names=MODEL_NAMES | results.champion.summary.names,
        figure_names=FIGURE_NAMES,
        one_folds_model=ONE_FOLDS_MODEL,
        opening=opening(results),
        choices_made=choices_made(results),
        looks=[_look(results, result) for result in results.looks],
        reliability=reliability,
        plots=plots,
        states=Counter(trial.state for trial in results.trials),
        gates=[fold.history("gate")[fold.best_epoch] for fold in folds],
        edges=edge_warnings(plan.space, winner.values) if winner else [],
        space={name: describe(entry) for name, entry in plan.space.items()},
    )
    return Report(page, plots, drawings)


def _look(results: StudyResults, result: LookResult) -> dict[str, Any]:
    stored, table, synthetic = result.stored, result.assessment.table, results.study.plan.synthetic
    examples = []
    for example in stored.details["examples"]:
        pairs = []
        for image in example["images"]:
            thumbnail = results.study.tracker.get(stored.run, image["thumbnail"])
            pairs.append((thumbnail, result_figures.attention_map(thumbnail, image["heat"], example["top"])))
        examples.append(example | {"pairs": pairs, "scale": result_figures.attention_scale(example["top"])})
    external = stored.details["subgroups"] if stored.look.level == "external" else None
    summary = results.champion.summary
    names = MODEL_NAMES | summary.names
    return {
        "result": result,
        "sentences": look_sentences(result),
        "models": {summary.rows[0].model: result.figures, **result.baselines},
        "model_names": [summary.name, *(names[name] for name in result.baselines)],
        "subgroups": results.by_subgroup(result.assessment, external),
        "confusion": result_figures.confusion(result.figures.confusion, table.classes, synthetic),
        "curves": result_figures.curves(table, synthetic),
        "reliability": result_figures.reliability(table, result.assessment.calibrated, synthetic),
        "confidence": result_figures.confidence(table, synthetic),
        "examples": examples,
    }
