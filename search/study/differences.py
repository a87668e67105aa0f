"""Refusing a command that would change what a stored study is, and offering it as a new study."""

import itertools

from raamil.cohort.covariates import covariate_values
from raamil.cohort.manifest import Cohort
from raamil.cohort.patients import DEVELOPMENT, HOLDOUT
from raamil.errors import InputError, listed
from search.command_text import command
from search.study.choices import DecisionOptions
from search.study.inheritance import changed_settings, own_options
from search.study.options import DEFAULT_TRIALS, RunOptions, options_of
from search.study.plan import Plan
from search.study.space import Space, build_space, describe, searched
from search.study.stored import LatestRequest, StoredStudy


def data_differences(plan: Plan, cohort: Cohort) -> list[str]:
    then = {member.id: member for member in plan.patients}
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


def setting_differences(plan: Plan, changes: Space, options: RunOptions) -> list[str]:
    then = plan.space | {"seed": plan.seed, "split_seed": plan.split_seed, "pruning": plan.prune}
    then |= {name: value or "not given" for name, value in plan.options.items()}
    then = dict.fromkeys(changes, "not given") | then
    now = build_space(plan.space | changes) | {"seed": options.seed, "split_seed": options.split_seed}
    now |= {name: getattr(options, name) or None for name in plan.options}
    now["slide_mpp"] = options.slide_mpp if "mpp" in plan.view else None  # With no slides, it says nothing.
    now["pruning"] = False if options.no_prune else None
    return [
        f"{name} is {describe(value)}, and was {describe(then[name])}"
        for name, value in now.items()
        if value is not None and name in then and value != then[name]
    ]


def refuse(study: StoredStudy, differences: list[str], request: LatestRequest, options: RunOptions) -> None:
    if not differences:
        return
    plan = study.plan
    names = (f"{plan.name}-{number}" for number in itertools.count(2))
    free = next(name for name in names if study.tracker.client.get_experiment_by_name(name) is None)

    changed = changed_settings(plan)
    flagged = {name: value for name, value in changed.items() if name in RunOptions.declared()}
    fixed = {name: value for name, value in flagged.items() if name not in searched(plan.space)}
    # A new study has no stored values, so the command spells out those that this one relied on.
    # Left out, --split-seed or --no-holdout would cost the user their hold-out.
    stored = {
        **(options_of(request.reading) if request.reading else {}),
        **own_options(plan, request),
        **DecisionOptions.of(study).options,
        **({} if options.config else fixed),
        "encoder": isinstance(request.encoder, str) and request.encoder,
        "trials": request.trials != DEFAULT_TRIALS and request.trials,
        "no_holdout": request.no_holdout,
    }
    given = {name: value for name, value in options.given().items() if name != "study"}
    if options.folders:  # It may have been typed as --data for a study of --features.
        given = {name: value for name, value in given.items() if name not in ("data", "features")}
    relied_on = {name: value for name, value in stored.items() if value and name not in given}
    new_study = command("run", given | relied_on | {"study": free})
    config = ", adding its --config" if changed.keys() - fixed.keys() and not options.config else ""
    raise InputError(
        f'the study "{plan.name}" exists, and this command differs from it:\n'
        + "".join(f"- {difference}\n" for difference in differences)
        + f"Its trials would not be comparable. Start a new study{config}:\n  {new_study}"
    )
