"""What leaves a study beside its report: the model card, what its looks measured, the methods and the bundle.

Only the bundle names patients.
"""

import json
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from raamil import formats
from raamil.cohort.findings import Kind
from raamil.features.catalogue import CATALOGUE, row_for_repository
from raamil.features.view import View
from search.models.registry import find_version
from search.reporting.characteristics import stored_exclusions
from search.reporting.exhibits import Exhibits
from search.reporting.rendering import as_text, plain_text, wording
from search.reporting.study_results import StudyResults, gather
from search.stores.tracking import DamagedArtifact
from search.study.space import searched
from search.study.stored import StoredStudy

LONGEST_CARD = 5000
"""MLflow's column for a description holds no more characters."""
MEASURED = "measured.json"
"""In an exported model's folder."""
NOT_ON_RECORD = "No test of this model is on record here, so nothing here shows that it does better than chance."


def model_card(results: StudyResults) -> str:
    """Markdown. Where it would be too long, the longest section is cut, and the report has the rest."""
    plan = results.study.plan
    concerned = Counter[Kind]()
    for finding in plan.warnings:
        concerned[finding.kind] += len(finding.paths or finding.patients)
    card = plain_text(plan.outcome).get_template("model_card.md")
    context = card.new_context({"results": results, "plan": plan, "concerned": concerned})
    texts = ["".join(section(context)).strip() for section in card.blocks.values()]
    while len("\n\n".join(texts)) >= LONGEST_CARD:
        longest = max(range(len(texts)), key=lambda index: len(texts[index]))
        texts[longest] = f"{texts[longest][:-100].rstrip()} … (the study's report has the rest)"
    return "\n\n".join(texts) + "\n"


def measured_file(results: StudyResults) -> bytes:
    """The sentences that stand wherever the model's verdicts are shown."""
    sentences = wording(results.study.plan.outcome)["measured"](results)
    return formats.dumps("measured", {"sentences": [sentences]}).encode()


def measured_for(study: StoredStudy | None, folder: Path, metadata: Mapping[str, Any], target: object) -> list[str]:
    """For the model in ``folder``: from its study if that is here, and else as things stood when it was exported."""
    if study and (version := find_version(study, metadata["trial"], target)):
        return [wording(study.plan.outcome)["measured"](gather(study, version))]
    if (folder / MEASURED).exists():
        return formats.loads("measured", (folder / MEASURED).read_bytes(), folder / MEASURED)["sentences"]
    return [NOT_ON_RECORD]


def bundle_files(results: StudyResults, exhibits: Exhibits) -> dict[str, bytes]:
    """The material for a paper."""
    files = exhibits.bundle()
    for look in results.looks:
        files[f"predictions-look-{look.stored.look.number}.csv"] = look.assessment.table.to_csv()
    if results.development:
        files["predictions-development.csv"] = results.development.table.to_csv()
    texts = {
        "methods.md": "\n\n".join(map(as_text, methods_paragraphs(results))) + "\n",
        "model-card.md": model_card(results),
    }
    return files | {name: text.encode(errors="backslashreplace") for name, text in texts.items()}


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
