"""Every stored document's version, and the steps from each version to the next.

A document is brought up to date here as it is read, so all other code knows only today's format. To change a format,
add a step. A step spells out the old names and defaults, and imports nothing that may change.
"""

import json
import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from raamil.errors import InputError

Document = dict[str, Any]
Step = Callable[[Document], Document]
T = TypeVar("T")
_adapter: Callable[[type], TypeAdapter] = cache(TypeAdapter)

_SETTINGS_ADDED_IN_2 = {
    "standardise": False, "token_share": 1.0, "epoch_rule": "f1", "gate_start": 0.0, "gate_learning_rate": 0.0,
    "layer": 0, "linear_weight": 0.0,
}  # fmt: skip


def _renamed(document: Document, **names: str) -> Document:
    return {names.get(key, key): value for key, value in document.items()}


def _adding(**defaults: object) -> Step:
    return lambda document: defaults | document


def _study_2(study: Document) -> Document:
    added = {"view": {}, "preset": "paper", "scout": [], "scout_optimism": 0.0, "folds_by": None}
    return added | study | {"space": _SETTINGS_ADDED_IN_2 | study["space"]}


def _study_3(study: Document) -> Document:
    study = _renamed(study, members="patients")
    patients: list[Document] = [
        _renamed(one, marks="hashes") | {"token_keys": one["keys"], "aliases": [], "marks": [], "covariates": {}}
        for one in study["patients"]
    ]
    members = {"paper": study["preset"] != "paper", "linear": study["space"]["linear_weight"] != 0}
    return study | {
        "members": [*(name for name, has in members.items() if has), "logistic", "majority"],
        "patients": patients,
        "warnings": [{"kind": "of an earlier release", "cause": text} for text in study["warnings"]],
        "view": _renamed(study["view"], side="tile_tokens"),
        "holdout_where": [],
        "ignore_split": False,
        "split_by": "",
        "learnt": [],
        "objective": "f1",
        "own_model": None,
        "own_model_flag": "",
        "covariates": {"columns": []},
        "annotations": "",
        "normal_cells": [],
        "scout": [row | {"skilled": True} for row in study["scout"]],
    }


def _covariate_4(column: Document) -> Document:
    numbers = {"unit": column["unit"], "decimal_mark": "," if column["decimal_comma"] else "."}
    return {"name": column["name"], "categories": column["categories"], "numbers": numbers, "levels": [], "usual": None}


def _options_4(study: Document) -> Document:
    """The flags that such a study was made with. Where its ``--config`` lay was not stored."""
    view = study["view"]
    copied = ("seed", "split_seed", "preset", "objective", "folds_by", "holdout_where", "ignore_split", "normal_cells")
    of_the_view = ["slide_mpp", "max_tiles"] if study["scout"] else ["slide_mpp", "max_tiles", "tile", "mpp"]
    return {
        **{name: study[name] for name in copied},
        **{name: view.get(name) for name in of_the_view},
        "stain": view.get("stain", {}).get("method"),
        "no_prune": not study["prune"],
        "model": study["own_model_flag"] or None,
        "annotations": [study["annotations"]] if study["annotations"] else None,
        "covariates": [column["name"] for column in study["covariates"]["columns"]],
    }


def _classes(document: Document) -> Document:
    return {"kind": "classes", "names": document["classes"]}


def _study_4(study: Document) -> Document:
    covariates = {"columns": list(map(_covariate_4, study["covariates"]["columns"]))}
    space = {name: entry for name, entry in study["space"].items() if (name, entry) != ("linear_weight", 0)}
    return study | {
        "options": _options_4(study),
        "outcome": _classes(study),
        "covariates": covariates,
        "space": space,
        "shares": {"linear": "linear_weight"} if "linear_weight" in space and not study["learnt"] else {},
        "cohort_stamp": "",
        "cohort_folders": [],
    }


def _study_5(study: Document) -> Document:
    return study | {"scout": [_renamed(row, log_loss="loss", weighted_f1="score") for row in study["scout"]]}


def _request_2(request: Document) -> Document:
    return _renamed(request, source="reading") | {"from_smoke_test": request["trials"] < 10}


def _request_3(request: Document) -> Document:
    added: Document = {"missing_labels": None, "manifest": None, "further_folders": []}
    return request | {"storage": None, "reading": request["reading"] and added | request["reading"]}


def _record_3(entry: Document) -> Document:
    entry = {"likenesses": {}} | entry
    if "split" in entry:
        return entry | {"split": entry["split"] | {"stated": []}}
    return entry | {"look": _renamed(entry["look"], marks="hashes")} if "look" in entry else entry


def _look_2(look: Document) -> Document:
    added: Document = {"habits": {}, "subgroups": {}, "pointing": {}, "shift": None}
    return added | look | {"examples": [{"status": None} | one for one in look["examples"]]}


def _summary_3(summary: Document) -> Document:
    summary = _renamed(summary, blended="partners")
    added: Document = {"weights": {}, "pointing": {}, "regions_from": "attention", "objective": "f1"}
    unknown = dict.fromkeys(("value", "low", "high"), math.nan)
    auc = {"roc_auc": math.nan, "roc_auc_std": math.nan, "corrected_auc": unknown}
    added |= {"images_blend": None, "curve": None, "rows": [row | auc for row in summary["rows"]]}
    return summary | added | {"partners": ["linear"] if summary["partners"] else []}


def _summary_4(summary: Document) -> Document:
    def figures(row: Document) -> Document:
        found = {key: {"mean": row[key], "std": row[f"{key}_std"]} for key in ("weighted_f1", "roc_auc", "accuracy")}
        found["weighted_f1"]["corrected"] = row["corrected"]
        found["roc_auc"]["corrected"] = row["corrected_auc"]
        return found

    rows = [{"model": row["model"], "figures": figures(row)} for row in summary["rows"]]
    return summary | {"rows": rows, "objective": {"f1": "weighted_f1", "auc": "roc_auc"}[summary["objective"]]}


def _ensemble_2(ensemble: Document) -> Document:
    return {"view": {}} | ensemble | {"settings": _SETTINGS_ADDED_IN_2 | ensemble["settings"]}


def _ensemble_3(ensemble: Document) -> Document:
    view = _renamed(ensemble["view"], side="tile_tokens")
    linear = ensemble["settings"]["linear_weight"]
    weights = {"attention": 1 - linear, "linear": linear} if linear else {"attention": 1.0}
    ensemble = ensemble | {"blend": {"weights": weights, "rule": "mean", "spreads": {}, "regions_from": "attention"}}
    ensemble |= {"covariates": [], "settings": ensemble["settings"] | {"own": None}}
    # A slide's last strips can be nearly a tile wide, so an older model reads those of new slides too.
    return ensemble | {"view": view | ({"edge_strips": True} if view.get("mpp") else {})}


def _ensemble_4(ensemble: Document) -> Document:
    settings = _renamed(ensemble["settings"], own="own_model")
    linear = settings.pop("linear_weight")
    settings["shares"] = {"linear": linear} if linear and ensemble["blend"]["rule"] == "mean" else {}
    covariates = {"columns": list(map(_covariate_4, ensemble["covariates"]))}
    return ensemble | {"outcome": _classes(ensemble), "settings": settings, "covariates": covariates}


STEPS: Mapping[str, tuple[Step, ...]] = {
    "study": (_study_2, _study_3, _study_4, _study_5),
    "request": (_request_2, _request_3),
    "departures": (),
    "decision options": (),
    # Version 2 is only a number: 0.1 hashes some TIFFs otherwise, and must not read later entries.
    "record entry": (_adding(), _record_3),
    "look": (_look_2,),
    "amendment": (),
    "summary": (_adding(blended=False, first_trial=0, gain=None), _summary_3, _summary_4),
    "version rules": (_adding(read_whole=""),),
    "ensemble": (_ensemble_2, _ensemble_3, _ensemble_4),
    "decision rules": (_adding(token_counts=None),),
    "measured": (),
}
"""For each kind of document, the steps from version 1 to today's."""


def dumps(kind: str, document: Mapping[str, Any], **options: Any) -> str:
    """The document as JSON, with today's version. ``options`` are those of ``json.dumps``."""
    return json.dumps({"format": len(STEPS[kind]) + 1, **document}, **options)


def loads(kind: str, content: str | bytes, name: object) -> Document:
    """A stored document in today's format. One from a later release is refused, and the error calls it ``name``."""
    document = json.loads(content)
    steps = STEPS[kind]
    version = document.pop("format", 1)  # A study's request began with none.
    if version not in range(1, len(steps) + 2):
        raise InputError(
            f"{name} has format version {version}, and this raamil reads up to {len(steps) + 1}. "
            "Upgrade raamil to open it."
        )
    for step in steps[version - 1 :]:
        document = step(document)
    return document


def dump(kind: str, value: Any, **options: Any) -> str:
    """A dataclass as a stored document. ``options`` are those of ``json.dumps``."""
    document = _adapter(value.__class__).dump_python(value, warnings=False)
    return dumps(kind, document, **{"default": _plain} | options)  # pydantic's JSON would turn NaN into null.


def load(kind: str, cls: type[T], content: str | bytes, name: object) -> T:
    """The dataclass that ``dump`` stored, in this release or an earlier one."""
    return _adapter(cls).validate_python(loads(kind, content, name))


def _plain(value: Any) -> Any:
    """What JSON has no form for: NumPy's arrays and numbers, paths, sets and dates."""
    return value.tolist() if hasattr(value, "tolist") else to_jsonable_python(value)
