"""Saved views of MLflow's list of runs. The UI keeps each as JSON in an experiment's tag, and a link names its key.

The fields are those of the UI's own state. MLflow does not document them, so a browser test holds them to it.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

TAG_PREFIX = "mlflow.sharedViewState."
_SECTION = "settings"
_FIXED_COLUMNS = {"attributes.`Run Name`": 90, "runDateAndNestInfo": 40}
"""They cannot be hidden. The time of creation is narrowed to its icon, which is the run's status."""


def column(kind: str, name: str) -> str:
    """``kind`` is ``metrics``, ``params`` or ``tags``."""
    return f"{kind}.`{name}`"


def table_view(where: str, metric: str, widths: Mapping[str, int], *, rising: bool) -> str:
    """The runs that match ``where``, sorted by ``metric``. ``widths`` has the columns in order, in pixels."""
    shown = _FIXED_COLUMNS | dict(widths)
    columns = {"selectedColumns": list(widths), "columnOrder": list(shown), "columnWidths": shown}
    return _view(where, metric, orderByAsc=rising, **columns)


def chart_view(where: str, metric: str, params: Sequence[str]) -> str:
    """All those runs in parallel coordinates. Its link needs ``compareRunsMode=CHART``."""
    chart = {
        "uuid": "parallel",
        "type": "PARALLEL",
        "metricSectionId": _SECTION,
        "selectedParams": params,
        "selectedMetrics": [metric],
        "showAllRuns": True,
    }
    section = {"uuid": _SECTION, "name": "Settings and score", "display": True, "isReordered": True, "columns": 1}
    return _view(
        where,
        metric,
        compareRunCharts=[chart],
        compareRunSections=[section],
        isAccordionReordered=True,
        runsHiddenMode="SHOW_ALL",
        runListHidden=True,
    )


def _view(where: str, metric: str, **state: Any) -> str:
    facets = {"searchFilter": where, "orderByKey": column("metrics", metric), "orderByAsc": False}
    return json.dumps(facets | {"viewMaximized": True} | state, separators=(",", ":"))
