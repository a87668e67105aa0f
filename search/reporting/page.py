"""Assembling ``report.html``: one file that needs no network and runs no script."""

from dataclasses import dataclass

from raamil.stats.pointing import SUGGESTED, UNAIDED
from search import console
from search.figures import result_figures
from search.models.registry import describe_champion
from search.reporting.characteristics import cohort_section
from search.reporting.claims import against_baselines, pointing
from search.reporting.classes import look_values
from search.reporting.exhibits import Exhibits
from search.reporting.model_card import model_card
from search.reporting.model_words import maps_note
from search.reporting.rendering import render
from search.reporting.search_figures import search_section
from search.reporting.study_results import StudyResults, gather
from search.study.space import describe
from search.study.stored import StoredStudy


@dataclass(frozen=True)
class Report:
    page: bytes
    plots: dict[str, bytes]
    """Those of the search, by name."""
    exhibits: Exhibits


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
    plan, development = results.study.plan, results.development
    search = search_section(results)
    exhibits, curve = Exhibits(), results.champion.summary.curve
    reliability = development and result_figures.reliability(development.table, development.calibrated, plan.synthetic)
    page = render(
        "report.html",
        exhibits,
        results=results,
        plan=plan,
        tags=results.study.run.data.tags,
        summary=results.champion.summary,
        model_names={name: words.title for name, words in results.words.items()},
        maps_note=maps_note(results.champion.summary.partners, results.champion.summary.regions_from),
        pointing={kind: tables for kind in (UNAIDED, SUGGESTED) if (tables := pointing(results, kind))},
        forest=result_figures.forest(against_baselines(results), plan.maximises.name, plan.synthetic),
        looks=[(each, look_values(results, each)) for each in results.looks],
        reliability=reliability,
        cohort=cohort_section(results),
        curve=curve and result_figures.learning_curve(curve, plan.maximises.name, plan.synthetic),
        search=search,
        space={name: describe(entry) for name, entry in plan.space.items()},
    )
    return Report(page, search["plots"], exhibits)
