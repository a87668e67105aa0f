"""Assembling ``report.html``: one file that needs no network and runs no script."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from raamil.members.regressions import Majority
from raamil.stats.pointing import SUGGESTED, UNAIDED
from raamil.stats.subgroups import grouped
from search import console
from search.figures import result_figures
from search.models.cv_summary import FIGURE_NAMES, ONE_FOLDS_MODEL
from search.models.registry import describe_champion, model_uri
from search.reporting.characteristics import cohort_section
from search.reporting.decision_sentences import about_the_shift
from search.reporting.exhibits import Exhibits
from search.reporting.model_card import model_card
from search.reporting.model_words import maps_note, member_words
from search.reporting.pointing_sentences import pointing_tables
from search.reporting.rendering import render
from search.reporting.search_figures import search_section
from search.reporting.sentences import about_more_patients, choices_made, look_sentences, opening
from search.reporting.statistics import look_statistics
from search.reporting.study_results import LookResult, StudyResults, gather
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
        model_uri=model_uri(plan.name, results.champion.version),
        model_names={name: words.title for name, words in results.words.items()},
        maps_note=maps_note(results.champion.summary.partners, results.champion.summary.regions_from),
        member_words=member_words,
        pointing={kind: tables for kind in (UNAIDED, SUGGESTED) if (tables := pointing_tables(results, kind))},
        figure_names=FIGURE_NAMES,
        one_folds_model=ONE_FOLDS_MODEL,
        opening=opening(results),
        choices_made=choices_made(results),
        looks=[_look(results, result) for result in results.looks],
        reliability=reliability,
        cohort=cohort_section(results),
        curve=curve and result_figures.learning_curve(curve, plan.maximises.name, plan.synthetic),
        more_patients=about_more_patients(results),
        search=search,
        space={name: describe(entry) for name, entry in plan.space.items()},
    )
    return Report(page, search["plots"], exhibits)


def _look(results: StudyResults, result: LookResult) -> dict[str, Any]:
    stored, table, synthetic = result.stored, result.assessment.table, results.study.plan.synthetic
    examples = stored.details["examples"]
    names = [image["thumbnail"] for example in examples for image in example["images"]]
    thumbnails = {name: results.study.tracker.get(stored.run, name) for name in names}
    sites = dict(zip(table.ids, map(str, table.extras["site"]), strict=True))
    external = stored.details["subgroups"] if stored.look.level == "external" else None
    summary = results.champion.summary
    return {
        "result": result,
        "statistics": look_statistics(results, result),
        "sentences": look_sentences(result),
        "models": {summary.rows[0].model: result.figures, **result.baselines},
        "model_names": [results.title, *(results.words[name].title for name in result.baselines)],
        "subgroups": results.by_subgroup(result.assessment, external),
        "sites": result.assessment.by_group(grouped(sites)) if any(sites.values()) else {},
        "confusion": result_figures.confusion(result.figures.confusion, table.classes, synthetic),
        "curves": result_figures.curves(table, synthetic),
        "reliability": result_figures.reliability(table, result.assessment.calibrated, synthetic),
        "confidence": result_figures.confidence(table, synthetic),
        "examples": examples,
        "examples_figure": examples and result_figures.examples(examples, thumbnails, synthetic),
        "roc": _roc(results, result) if len(table.classes) == len(set(table.labels)) == 2 else None,
        "shift": about_the_shift(stored.details["shift"]),
    }


def _roc(results: StudyResults, result: LookResult) -> bytes:
    """The positive class is the one to refer, or the worse grade, or else the rarer among the development patients."""
    table, point, plan = result.assessment.table, result.rules.operating_point, results.study.plan
    rarer = Counter(patient.label for patient in plan.development).most_common()[-1][0]
    name = point.target.positive[0] if point else table.classes[-1] if result.assessment.graded else rarer
    column = table.classes.index(name)
    models = {results.title: (table.probabilities[:, column], result.figures.overall["roc_auc"])}
    for baseline, predictions in result.stored.baselines.items():
        if baseline != Majority.name:
            scores = predictions.in_order(table.classes).probabilities[:, column]
            models[result.words[baseline].title] = (scores, result.baselines[baseline].overall["roc_auc"])
    referred = np.array(table.extras["refer"]).astype(str) == "True" if point else None
    return result_figures.roc_of_two(table.truth == column, name, models, referred, plan.synthetic)
