"""Refusing a command that would change what a stored study is, and offering it as a new study."""

import argparse
import itertools
import shlex
import sys

from raamil.cohort.patients import DEVELOPMENT, HOLDOUT, Cohort
from raamil.errors import InputError, listed
from search.redaction import redacted
from search.study.plan import Plan
from search.study.space import Space, build_space, describe
from search.study.stored import DEFAULT_TRIALS, Request, Study

SETTING_FLAGS = ("model", "max_epochs", "patience")


def data_differences(plan: Plan, cohort: Cohort) -> list[str]:
    then, now = ({member.id: member for member in plan.members}, {patient.id: patient for patient in cohort.patients})
    both = [(then[name], now[name]) for name in now if name in then]
    kinds = {
        "new patients": [name for name in now if name not in then],
        "patients who are gone": [name for name in then if name not in now],
        "other labels": [m.id for m, p in both if m.label != p.label],
        "other images": [m.id for m, p in both if tuple(m.keys) != p.keys],
        "another split or fold": [
            m.id
            for m, p in both
            if p.fold not in (None, m.fold) or p.side not in (None, HOLDOUT if m.fold is None else DEVELOPMENT)
        ],
    }
    return [f"the data has {kind}: {listed(names)}" for kind, names in kinds.items() if names]


def setting_differences(plan: Plan, changes: Space, flags: argparse.Namespace) -> list[str]:
    then = plan.space | {"seed": plan.seed, "split_seed": plan.split_seed, "pruning": plan.prune}
    now = build_space(plan.space | changes) | {"seed": flags.seed, "split_seed": flags.split_seed}
    now["pruning"] = False if flags.no_prune else None
    return [
        f"{name} is {describe(value)}, and was {describe(then[name])}"
        for name, value in now.items()
        if value is not None and name in then and value != then[name]
    ]


def refuse(study: Study, differences: list[str], request: Request, flags: argparse.Namespace) -> None:
    if not differences:
        return
    plan, defaults = study.plan, build_space({"model": study.plan.space["model"]}) | {"model": "raa"}
    names = (f"{plan.name}-{number}" for number in itertools.count(2))
    free = next(name for name in names if study.tracker.client.get_experiment_by_name(name) is None)
    typed = itertools.pairwise(["", *sys.argv[1:]])
    words = [word for before, word in typed if "--study" not in (before, word.partition("=")[0])]

    # A new study has no stored values, so the command spells out those that this one relied on.
    # Left out, --split-seed or --no-holdout would cost the user their hold-out.
    changed = {name: value for name, value in plan.space.items() if value != defaults.get(name)}
    fixed = {name: changed.pop(name) for name in SETTING_FLAGS if isinstance(changed.get(name), int | str)}
    stored = {
        **(vars(request.source) if request.source else {}),
        **({} if flags.config else fixed),
        "encoder": request.encoder,
        "weights": request.weights,
        "trials": request.trials != DEFAULT_TRIALS and request.trials,
        "seed": plan.seed,
        "split_seed": plan.split_seed,
        "no_prune": not plan.prune,
        "no_holdout": request.no_holdout,
    }
    for name, value in stored.items():
        given = getattr(flags, name)
        if value and (given is None or given is False):
            words += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
    config = ", adding its --config" if changed and not flags.config else ""
    raise InputError(
        f'the study "{plan.name}" exists, and this command differs from it:\n'
        + "".join(f"- {difference}\n" for difference in differences)
        + f"Its trials would not be comparable. Start a new study{config}:\n  {command_line([*words, '--study', free])}"
    )


def command_line(words: list[str]) -> str:
    return f"python -m search.run {shlex.join(map(redacted, words))}".strip()
