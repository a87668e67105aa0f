"""What a model's looks measured, in sentences that stand wherever its verdicts are shown. They name nobody."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from raamil import formats
from search.models.registry import find_version
from search.reporting.rendering import wording
from search.reporting.study_results import StudyResults, gather
from search.study.stored import StoredStudy

FILE = "measured.json"
"""In an exported model's folder."""
NOT_ON_RECORD = "No test of this model is on record here, so nothing here shows that it does better than chance."


def measured(results: StudyResults) -> list[str]:
    return [wording(results.study.plan.outcome)["measured"](results)]


def measured_file(results: StudyResults) -> bytes:
    return formats.dumps("measured", {"sentences": measured(results)}).encode()


def measured_for(study: StoredStudy | None, folder: Path, metadata: Mapping[str, Any], target: object) -> list[str]:
    """For the model in ``folder``: from its study if that is here, and else as things stood when it was exported."""
    if study and (version := find_version(study, metadata["trial"], target)):
        return measured(gather(study, version))
    if (folder / FILE).exists():
        return formats.loads("measured", (folder / FILE).read_bytes(), folder / FILE)["sentences"]
    return [NOT_ON_RECORD]
