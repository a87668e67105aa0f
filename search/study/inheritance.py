"""What a command takes from the stored study, because it does not say otherwise."""

from typing import Any

from raamil.features.catalogue import LUNIT_DINO
from raamil.features.view import DEFAULT_MPP
from raamil.nn.settings import TrainingSettings
from raamil.stats.objectives import F1
from search.command_text import flag
from search.study.options import RunOptions
from search.study.plan import Plan
from search.study.presets import PAPER, PRESETS
from search.study.space import Space, build_space, describe, searched
from search.study.stored import LatestRequest

_ABOUT_THE_COHORT = ("slide_mpp", "folds_by", "holdout_where", "ignore_split", "seed", "split_seed", "no_prune")
"""Options that make no model better or worse."""


def changed_settings(plan: Plan) -> Space:
    """The training settings in which a study differs from its preset."""
    preset = PRESETS[plan.preset]
    defaults = build_space(preset.space | {"model": plan.space["model"]}) | {
        "model": preset.space.get("model", TrainingSettings.model)
    }
    if plan.own_model:
        defaults |= {name: plan.space[name] for name in ("model", "token_share")}
    if preset.adapts and "layer" in searched(plan.space):
        defaults["layer"] = plan.space["layer"]
    return {name: value for name, value in plan.space.items() if value != defaults.get(name)}


def own_options(plan: Plan, request: LatestRequest) -> dict[str, Any]:
    """The options that a new study would need to be like this one, apart from its settings and its cohort."""
    options = {
        **plan.options,
        **({"tile": None, "mpp": None} if plan.scout else {}),
        "preset": plan.preset != PAPER and plan.preset,
        "encoder": request.encoder,
        "weights": request.weights,
        "objective": plan.objective != F1.flag and plan.objective,
        "model": plan.own_model_flag,
        "annotations": plan.annotations,
        "normal_cells": plan.normal_cells,
        "seed": plan.seed,
        "split_seed": plan.split_seed,
        "no_prune": not plan.prune,
    }
    return {name: value for name, value in options.items() if value}


def inherited(plan: Plan, request: LatestRequest, typed: set[str], usual: dict[str, Any]) -> dict[str, Any]:
    """The study's options and settings that are neither ``typed`` nor the defaults. ``usual`` has its cohort's own."""
    usual = {"encoder": LUNIT_DINO.name, "mpp": DEFAULT_MPP} | usual
    own = own_options(plan, request) | changed_settings(plan)
    return {name: value for name, value in own.items() if name not in typed and value != usual.get(name)}


def shapes_the_model(options: dict[str, Any]) -> bool:
    return not set(_ABOUT_THE_COHORT).issuperset(options)


def in_words(options: dict[str, Any]) -> str:
    def one(name: str, value: Any) -> str:
        if name == "encoder" and isinstance(value, dict):
            return f"the [encoder] table of {value['name']}"
        is_searched = isinstance(value, list | dict)
        if name not in RunOptions.declared() or is_searched:
            return f"{name} = {describe(value)} in --config"
        return flag(name) if value is True else f"{flag(name)} {describe(value)}"

    return "; ".join(one(name, value) for name, value in options.items())
