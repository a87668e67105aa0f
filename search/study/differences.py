"""How a command differs from the stored study that it names: in what it changes, and in what it leaves out."""

import itertools
from typing import Any

from raamil.cohort.covariates import covariate_values
from raamil.cohort.manifest import Cohort
from raamil.cohort.patients import DEVELOPMENT, HOLDOUT
from raamil.errors import InputError, listed
from raamil.nn.settings import SETTINGS, TrainingSettings
from search.command_text import command, is_set
from search.study.choices import DecisionOptions
from search.study.options import DEFAULT_TRIALS, RunOptions, options_of
from search.study.plan import Plan
from search.study.presets import PRESETS
from search.study.space import Space, build_space, describe, searched
from search.study.stored import LatestRequest, StoredStudy


def data_differences(plan: Plan, cohort: Cohort) -> list[str]:
    then = {patient.id: patient for patient in plan.patients}
    now = {patient.id: patient for patient in cohort.patients}
    both = [(then[name], now[name]) for name in now if name in then]
    covariates = covariate_values(cohort.patients, plan.covariates)
    kinds = {
        "new patients": [name for name in now if name not in then],
        "patients who are gone, or whose diagnosis was withdrawn": [name for name in then if name not in now],
        # No trial saw a hold-out label, so its correction amends a look, and leaves the study as it is.
        "other labels": [
            m.id for m, p in both if m.label != p.label and (m.fold is not None or p.label not in plan.classes)
        ],
        "other images": [m.id for m, p in both if tuple(m.keys) != p.keys],
        "other pixel sizes or coordinates": [
            m.id for m, p in both if tuple(m.keys) == p.keys and tuple(m.token_keys) != p.token_keys
        ],
        "patients who may be one person, and whom its split parts": [
            name for names in cohort.linked if len({then[n].fold for n in names if n in then}) > 1 for name in names
        ],
        "other covariates": [m.id for m, p in both if m.fold is not None and m.covariates != covariates[m.id]],
        "another split or fold": [
            m.id
            for m, p in both
            if p.fold not in (None, m.fold) or p.side not in (None, HOLDOUT if m.fold is None else DEVELOPMENT)
        ],
    }
    return [f"the data has {kind}: {listed(names)}" for kind, names in kinds.items() if names]


def option_differences(plan: Plan, changes: Space, options: RunOptions) -> list[str]:
    """``changes`` are the training settings that the command gives, by flags or in ``--config``."""
    then = dict.fromkeys(changes) | plan.space
    now = build_space(plan.space | changes)
    found = [_difference(name, now[name], then[name]) for name in now if name in then and now[name] != then[name]]
    stored = plan.compared_options
    for name, value in options.given().items():
        if name in stored and value not in (stored[name], ""):
            found.append(_difference(name, value, stored[name] if is_set(stored[name]) else None))
    return found


def _difference(name: str, now: Any, then: Any) -> str:
    if name == "no_prune":
        return "pruning is False, and was True"
    return f"{name} is {describe(now)}, and was {'not given' if then is None else describe(then)}"


def changed_settings(plan: Plan) -> Space:
    """The training settings in which a study differs from its preset."""
    preset = PRESETS[plan.preset]
    defaults = build_space(preset.space | {"model": plan.space["model"]})
    defaults["model"] = preset.space.get("model", TrainingSettings.model)
    if plan.own_model:
        defaults |= {name: plan.space[name] for name in ("model", "token_share")}
    if preset.adapts and "layer" in searched(plan.space):
        defaults["layer"] = plan.space["layer"]
    return {name: value for name, value in plan.space.items() if value != defaults.get(name)}


def stored_flags(plan: Plan, request: LatestRequest) -> dict[str, Any]:
    """The options that a study has away from their defaults, apart from its training settings and its cohort."""
    flags = {name: value for name, value in plan.options.changed().items() if name not in SETTINGS}
    flags |= {"model": plan.options.own_model, "encoder": request.encoder, "weights": request.weights}
    return {name: value for name, value in flags.items() if value}


def refuse(study: StoredStudy, differences: list[str], request: LatestRequest, options: RunOptions) -> None:
    """If there are differences, raise them with a command for a new study that keeps the stored one's flags."""
    if not differences:
        return
    plan = study.plan
    names = (f"{plan.name}-{number}" for number in itertools.count(2))
    free = next(name for name in names if study.tracker.client.get_experiment_by_name(name) is None)

    changed = changed_settings(plan)
    as_flags = (changed.keys() & RunOptions.declared().keys()) - searched(plan.space).keys()
    config = plan.options.config if plan.options.config and plan.options.config.is_file() else None
    # Left out, --split-seed or --no-holdout would cost the user their hold-out.
    stored = {
        **(options_of(request.reading) if request.reading else {}),
        **stored_flags(plan, request),
        **DecisionOptions.of(study).options,
        **{name: value for name, value in changed.items() if name in as_flags and not options.config},
        "config": config,
        "encoder": isinstance(request.encoder, str) and request.encoder,
        "storage": request.storage,
        "trials": request.trials != DEFAULT_TRIALS and request.trials,
        "no_holdout": request.no_holdout,
    }
    given = {name: value for name, value in options.given().items() if name != "study"}
    if options.folders:  # It may have been typed as --data for a study of --features.
        given = {name: value for name, value in given.items() if name not in ("data", "features")}
    relied_on = {name: value for name, value in stored.items() if value and name not in given}
    new_study = command("run", given | relied_on | {"study": free})
    lacks_config = changed.keys() - as_flags and not (options.config or config)
    raise InputError(
        f'the study "{plan.name}" exists, and this command differs from it:\n'
        + "".join(f"- {difference}\n" for difference in differences)
        + f"Its trials would not be comparable. Start a new study{', adding its --config' if lacks_config else ''}:\n"
        + f"  {new_study}"
    )
