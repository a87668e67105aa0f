"""The facts of a study that its methods text states. ``templates/methods.md`` words them."""

import json
from contextlib import suppress

from raamil.features.catalogue import CATALOGUE, row_for_repository
from raamil.features.view import View
from search.reporting.characteristics import stored_exclusions
from search.reporting.rendering import plain_text
from search.reporting.study_results import StudyResults
from search.stores.tracking import DamagedArtifact
from search.study.space import searched


def methods_paragraphs(results: StudyResults) -> list[str]:
    """Plain text. References are numbered as they are first cited."""
    plan = results.study.plan
    cited: dict[str, int] = {}
    held_out = {key for patient in plan.holdout for key in patient.hashes}
    environment = plain_text(plan.outcome).overlay(trim_blocks=False, finalize=_on_one_line)
    text = environment.get_template("methods.md").render(
        results=results,
        plan=plan,
        space=searched(plan.space),
        view=View.from_changes(plan.view),
        cite=lambda reference: f"(reference {cited.setdefault(reference, len(cited) + 1)})",
        cited=cited,
        excluded=stored_exclusions(results.study),
        # Not their values, which can be record numbers.
        split_columns=sorted({term.partition("=")[0].strip() for term in plan.options.holdout_where if "=" in term}),
        encoder=CATALOGUE.get(plan.encoder) or row_for_repository(plan.encoder),
        input_size=_input_size(results),
        times_tested=sum(not held_out.isdisjoint(look.hashes) for look in results.record.looks),
    )
    return [" ".join(paragraph.split()) for paragraph in text.split("\n---\n") if paragraph.strip()]


def _on_one_line(value: object) -> str:
    """A user's text cannot start a paragraph."""
    return str(value).replace("\n", " ")


def _input_size(results: StudyResults) -> list[int] | None:
    """Height and width, as the registered model has them. A model of features has none."""
    if winner := results.winner:
        tracker = results.study.tracker
        paths = (each.path for each in tracker.client.list_artifacts(winner.run.info.run_id))
        folder = next((path for path in paths if path.startswith("model")), "model")
        with suppress(DamagedArtifact):
            return json.loads(tracker.get(winner.run, f"{folder}/artifacts/ensemble/encoder.json")).get("size")
    return None
