"""The facts of a study that its methods text states. ``templates/methods.md`` words them."""

import json
from contextlib import suppress
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from raamil.cohort.findings import Kind
from raamil.features.catalogue import CATALOGUE, row_for_repository
from raamil.features.view import View
from search.reporting.characteristics import stored_exclusions
from search.reporting.model_words import series
from search.reporting.study_results import StudyResults
from search.stores.tracking import DamagedArtifact
from search.study.space import brief, searched


def methods_paragraphs(results: StudyResults) -> list[str]:
    """Plain text. References are numbered as they are first cited."""
    plan = results.study.plan
    cited: dict[str, int] = {}
    held_out = {key for patient in plan.holdout for key in patient.hashes}
    environment = Environment(
        loader=PackageLoader("search.reporting"),
        undefined=StrictUndefined,
        finalize=lambda value: str(value).replace("\n", " "),  # A user's text cannot start a paragraph.
    )
    environment.filters |= {"brief": brief, "series": series}
    text = environment.get_template("methods.md").render(
        results=results,
        plan=plan,
        space=searched(plan.space),
        view=View.from_changes(plan.view),
        cite=lambda reference: f"(reference {cited.setdefault(reference, len(cited) + 1)})",
        cited=cited,
        excluded=stored_exclusions(results.study),
        split=_split(results),
        encoder=CATALOGUE.get(plan.encoder) or row_for_repository(plan.encoder),
        input_size=_input_size(results),
        times_tested=sum(not held_out.isdisjoint(look.hashes) for look in results.record.looks),
    )
    return [" ".join(paragraph.split()) for paragraph in text.split("\n---\n") if paragraph.strip()]


def _split(results: StudyResults) -> dict[str, Any]:
    """Of a stated split only the columns are given, since their values can be record numbers."""
    plan = results.study.plan
    developed, tested = ({patient.site for patient in side} for side in (plan.development, plan.holdout))
    are_sites_apart = "" not in developed | tested and developed.isdisjoint(tested)
    return {
        "columns": sorted({term.partition("=")[0].strip() for term in plan.options.holdout_where if "=" in term}),
        "groups_straddle": any(finding.kind == Kind.GROUPS_ON_BOTH_SIDES for finding in plan.warnings),
        "unseen_sites": len(tested) if are_sites_apart else 0,
    }


def _input_size(results: StudyResults) -> list[int] | None:
    """Height and width, as the registered model has them. A model of features has none."""
    if winner := results.winner:
        tracker = results.study.tracker
        paths = (each.path for each in tracker.client.list_artifacts(winner.run.info.run_id))
        folder = next((path for path in paths if path.startswith("model")), "model")
        with suppress(DamagedArtifact):
            return json.loads(tracker.get(winner.run, f"{folder}/artifacts/ensemble/encoder.json")).get("size")
    return None
