"""The model card: the registered model's description, and an export's README. It names no patient and no file."""

from collections import Counter

from raamil.cohort.findings import Kind
from search.reporting.rendering import plain_text
from search.reporting.study_results import StudyResults

LONGEST = 5000
"""MLflow's column for a description holds no more characters."""


def model_card(results: StudyResults) -> str:
    """Markdown. Where it would be too long, the longest section is cut, and the report has the rest."""
    plan = results.study.plan
    concerned = Counter[Kind]()
    for finding in plan.warnings:
        concerned[finding.kind] += len(finding.paths or finding.patients)
    card = plain_text(plan.outcome).get_template("model_card.md")
    context = card.new_context({"results": results, "plan": plan, "concerned": concerned})
    texts = ["".join(section(context)).strip() for section in card.blocks.values()]
    while len("\n\n".join(texts)) >= LONGEST:
        longest = max(range(len(texts)), key=lambda index: len(texts[index]))
        texts[longest] = f"{texts[longest][:-100].rstrip()} … (the study's report has the rest)"
    return "\n\n".join(texts) + "\n"
