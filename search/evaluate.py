"""Score a study's champion on its hold-out, or on an external cohort, as one numbered look."""

import argparse

from raamil.errors import InputError
from search.cli import commands

__all__: list[str] = []


def main() -> None:
    parser = commands.Parser("evaluate", __doc__)
    parser.add_argument("--study", required=True, metavar="NAME")
    parser.add_argument("--again", action="store_true", help="score patients who were scored before")
    parser.add_argument(
        "--data", type=commands.path, metavar="DIR", help="an external cohort, in place of the hold-out"
    )
    parser.add_device_flag()
    parser.add_cohort_flags()
    flags = parser.parse_args()
    if flags.data is None and any(getattr(flags, flag) for flag in commands.SOURCE_FLAGS):
        raise InputError("The flags for reading a cohort are for an external one. Give --data too.")

    from search.stores.locks import study_lock

    with study_lock(flags.study):
        print(_evaluate(flags))


def _evaluate(flags: argparse.Namespace) -> str:
    from raamil.cohort.demo import demo_cohort
    from raamil.cohort.patients import Source
    from search import console
    from search.holdout.record import Record, finish_look, refuse_repeat
    from search.holdout.scoring import external_patients, holdout_patients, take_look
    from search.models.registry import require_champion
    from search.reporting.page import publish_report
    from search.reporting.terminal import describe_outcome
    from search.study.stored import open_study
    from search.workflows.check_cohort import read_cohort

    study = open_study(flags.study)
    require_champion(study)
    if study.trials_judged < study.trials_started:
        raise InputError(
            f'The search of "{flags.study}" is running or was interrupted, and its champion is from before that. '
            "Finish it with search.run first, so that the look is not spent on an outdated model."
        )
    if study.trials_judged < study.request.trials:
        console.warn(f"The study has run only {study.trials_judged} of its {study.request.trials} trials.")
    record = Record.read(study.tracker)
    notes: dict[str, object] = {}
    if flags.data is None:
        level = "holdout"
        patients = holdout_patients(study.plan, read_cohort(study.request.source or Source(demo_cohort())))
    else:
        level, source = "external", commands.source_of(flags)
        cohort = read_cohort(source)
        for warning in cohort.warnings:
            console.warn(warning)
        patients, left_out = external_patients(study.plan, cohort, source, record)
        notes = {"cohort": source.data.resolve().name, "left_out": left_out, "warnings": cohort.warnings}

    marks = [patient.marks for patient in patients]
    if not (flags.again or record.unfinished(study.plan, level, marks)):
        refuse_repeat(record, marks)
    with study.at_work():
        look = take_look(study, level, patients, again=flags.again, device=flags.device, notes=notes)
        findings = publish_report(study)
    finish_look(study.tracker, look)
    return describe_outcome(findings)


if __name__ == "__main__":
    commands.run_command(main)
