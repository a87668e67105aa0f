"""What a model's looks measured, in sentences that stand wherever its verdicts are shown. They name nobody."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from raamil import formats
from search.models.registry import find_version
from search.reporting.decision_sentences import about_the_look
from search.reporting.pointing_sentences import about_pointing
from search.reporting.sentences import headline_sentences
from search.reporting.study_results import StudyResults, gather
from search.study.stored import StoredStudy

FILE = "measured.json"
"""In an exported model's folder."""
NO_LOOK = "This model has not been tested on held-out patients, so nothing shows that it does better than chance."
NOT_ON_RECORD = "No test of this model is on record here, so nothing here shows that it does better than chance."


def measured(results: StudyResults) -> list[str]:
    sentences = [text for look in results.looks for text in (*headline_sentences(look), *about_the_look(look))]
    target = results.champion.rules.target
    if target and sentences and all(look.rules.target != target for look in results.looks):
        sentences.append("Its threshold for referral has not been tested on held-out patients.")
    return [*(sentences or [NO_LOOK]), *about_pointing(results)]


def measured_file(results: StudyResults) -> bytes:
    return formats.dumps("measured", {"sentences": measured(results)}).encode()


def measured_for(study: StoredStudy | None, folder: Path, metadata: Mapping[str, Any], target: object) -> list[str]:
    """For the model in ``folder``: from its study if that is here, and else as things stood when it was exported."""
    if study and (version := find_version(study, metadata["trial"], target)):
        return measured(gather(study, version))
    if (folder / FILE).exists():
        return formats.loads("measured", (folder / FILE).read_bytes(), folder / FILE)["sentences"]
    return [NOT_ON_RECORD]
