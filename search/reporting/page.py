"""Assembling ``report.html``: one file that needs no network and runs no script."""

from typing import Any

from raamil.outcomes import AnyOutcome
from search import console
from search.figures import result_figures
from search.figures.style import figure_style
from search.models.cv_summary import CrossValidated
from search.models.registry import describe_champion
from search.reporting import characteristics, search_figures
from search.reporting.documents import model_card
from search.reporting.exhibits import Cell, Exhibits, MeanAndSD
from search.reporting.kinds import kind_of
from search.reporting.rendering import render
from search.reporting.study_results import StudyResults, gather
from search.study.stored import StoredStudy
from search.tuning.lessons import lessons, more_trials


def publish_report(study: StoredStudy) -> StudyResults:
    console.say("Writing the report.")
    results = gather(study)
    store_report(results, *build_report(results))
    return results


def store_report(results: StudyResults, page: bytes, exhibits: Exhibits) -> None:
    """The report goes to the study's run, and the model card to the registry."""
    study = results.study
    study.tracker.put(study.run, {"report.html": page, **exhibits.plots})
    describe_champion(study, results.champion, model_card(results))


@figure_style()
def build_report(results: StudyResults) -> tuple[bytes, Exhibits]:
    plan = results.study.plan
    exhibits = Exhibits(plan.synthetic)
    page = render_report(
        "report.html",
        results,
        exhibits,
        cross_validated={row.model: _cells(plan.outcome, row) for row in results.champion.summary.rows},
        search=search_figures,
        lessons=lessons(plan.space, results.trials),
        more_trials=more_trials,
    )
    return page, exhibits


def render_report(template: str, results: StudyResults, exhibits: Exhibits, **values: Any) -> bytes:
    plan = results.study.plan
    return render(
        template,
        plan.outcome,
        results=results,
        plan=plan,
        summary=results.champion.summary,
        section=exhibits.section,
        table=exhibits.table,
        row=exhibits.row,
        figure=exhibits.figure,
        mean_and_sd=MeanAndSD.of,
        plots=result_figures,
        cohort=characteristics,
        **values,
    )


def _cells(outcome: AnyOutcome, row: CrossValidated) -> dict[str, Cell]:
    """By heading. Only an objective is corrected."""
    names = kind_of(outcome).NAMES
    cells: dict[str, Cell] = {}
    for metric in outcome.headline_metrics:
        figure = row.figures[metric.key]
        cells[names[metric.key] + ", raw" * (metric in outcome.objectives)] = MeanAndSD(figure.mean, figure.std)
    return cells | {f"{names[each.key]}, corrected": row.figures[each.key].corrected for each in outcome.objectives}
