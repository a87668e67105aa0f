"""The statistics of a look that a journal's reviewer asks for."""

from typing import Any

from search.reporting.study_results import LookResult, StudyResults


def look_statistics(results: StudyResults, result: LookResult) -> dict[str, Any]:
    """What ``statistics.html`` knows as ``statistics``."""
    return {}
