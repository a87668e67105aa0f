"""Audit a cohort without loading an encoder, and list every problem at once."""

import json

from search.cli import commands

__all__: list[str] = []


def main() -> int:
    parser = commands.Parser("check", __doc__)
    parser.add_argument("--data", type=commands.path, required=True, metavar="DIR", help="the cohort's folder")
    parser.add_argument("--split-seed", type=commands.at_least(0), default=0, metavar="N", help="the split to show")
    parser.add_argument("--json", action="store_true", help="print the patients, errors and warnings as JSON")
    parser.add_cohort_flags()
    arguments = parser.parse_args()

    from search.stores.locations import store_exists
    from search.workflows.check_cohort import fresh_test_hint, read_cohort, with_split

    record = None
    if store_exists():
        from search.holdout.record import Record
        from search.stores.tracking import Tracker

        record = Record.read(Tracker())
    source = commands.source_of(arguments)
    intake = with_split(read_cohort(source), arguments.split_seed, record)
    cohort = intake.cohort
    errors, warnings = cohort.errors, [*cohort.warnings, *fresh_test_hint(cohort, source, record)]
    if arguments.json:
        patients = [{"patient_id": p.id, "label": p.label, "images": len(p.paths)} for p in cohort.patients]
        print(json.dumps({"patients": patients, "errors": errors, "warnings": warnings}, indent=1))
    else:
        print(intake.table() if cohort.classes else "No labelled patient was found.")
        print("", *(f"Warning: {text}" for text in warnings), *(f"Error: {text}" for text in errors), sep="\n")
        print(f"Errors: {len(errors)}. Warnings: {len(warnings)}.")
    return 2 if errors else 0


if __name__ == "__main__":
    commands.run_command(main)
