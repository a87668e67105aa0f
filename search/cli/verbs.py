"""What each verb does with its keywords. A verb's docstring is its help."""

import json
import shlex
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from raamil.files import cache_root
from search import console
from search.cli.exit_codes import run_command
from search.cli.flags import Parser
from search.command_text import command, spell_as_modules
from search.stores.locations import Location
from search.study import options as declared
from search.study.declaration import Options, switch
from search.workflows.workspace import Workspace

_HEADINGS = {
    "study": "study",
    "state": "state",
    "trials": "trials",
    "trials_planned": "of",
    "champion": "version",
    "date": "date",
    "cohort": "cohort",
    "preset": "preset",
    "metric": "scored by",
    "corrected_cv": "corrected CV",
    "test": "test",
    "looks": "looks",
}
_CACHED = {"tokens": "tokens", "image checks": "images", "empty stores": "stores"}
"""What raamil can fill again. RAAMIL_CACHE may name a folder that holds other things too."""


@dataclass(frozen=True, kw_only=True)
class _CheckFlags(declared.CheckOptions):
    json: bool = switch("print the patients, errors and warnings as JSON")


def run(**keywords: Any) -> None:
    """Search RAA-MIL's settings on a cohort, register the best trial's ensemble, and evaluate it once.
    The same command again resumes. With no --data it runs on a synthetic demo cohort."""
    print(Workspace().run(**keywords).summary)


def crossval(**keywords: Any) -> None:
    """Test every patient by nested cross-validation, on raamil's folds or on published splits.
    Each outer fold is a whole study of the other patients. No model is registered. The same command again resumes."""
    print(Workspace().crossval(**keywords).summary)


def check(**keywords: Any) -> int:
    """Audit a cohort without loading an encoder, and list every problem at once."""
    as_json = keywords.pop("json")
    audit = Workspace().check(**keywords)
    patients = json.loads(audit.patients.to_json(orient="records"))  # A missing fold becomes null.
    found = {"patients": patients, "errors": audit.errors, "warnings": audit.warnings}
    print(json.dumps(found, indent=1) if as_json else audit.summary)
    return 2 if audit.errors else 0


def predict(**keywords: Any) -> int:
    """Predict for new patients with a registered or exported model, and write a CSV."""
    options = declared.PredictOptions(**keywords)
    from search.workflows.predict_patients import predict_patients

    table, errors = predict_patients(Location.of_this_process(), options)
    if options.out is None:
        sys.stdout.buffer.write(table.to_csv())
    for error in errors:
        console.say(f"Error: {error}")
    return 2 if errors else 0


def evaluate(study: str, **keywords: Any) -> None:
    """Score a study's champion on its hold-out, or on an external cohort.
    Each such scoring is a look: it is numbered and recorded, so that a repeat cannot pass for a
    fresh test."""
    opened = Workspace().study(study)
    opened.evaluate(**keywords)
    print(opened.summary)


def export(study: str, **keywords: Any) -> None:
    """Copy a study's champion to a folder that serves without the tracking store. It holds no patient's data."""
    opened = Workspace().study(study)
    out = opened.export(**keywords)
    print(f"Exported version {opened.version} to {out}. To serve it:")
    print(f"  mlflow models serve -m {shlex.quote(str(out))} --env-manager local -p 5001")


def report(study: str, **keywords: Any) -> None:
    """Build a study's report again from what is stored, with no training and no new look."""
    workspace = Workspace()
    out = workspace.study(study).report(**keywords)
    print(out.relative_to(workspace.folder) if keywords["out"] is None else out)


def ui(**keywords: Any) -> None:
    """Start MLflow's UI on this machine alone, and print the links to a study's report, trials and model."""
    options = declared.UiOptions(**keywords)
    from search.workflows.open_ui import open_ui

    open_ui(Location.of_this_process(), options)


def list_studies() -> None:
    """List the studies here, with each one's cohort, state, result and report."""
    studies = Workspace().studies()
    if studies.empty:
        print("There is no study here.")
        return
    cells = studies.round(3).astype(object).where(studies.notna(), "-")
    print(console.table(list(_HEADINGS.values()), cells[list(_HEADINGS)].to_numpy().tolist()))
    for row in studies.dropna(subset="report").itertuples():
        print(f"The report of {row.study}: {row.report}")


def compare(studies: Sequence[str]) -> None:
    """Compare studies or cross-validations on their common patients, with paired intervals. No hold-out is opened."""
    print(Workspace().compare(*studies).summary)


def clean(delete: bool) -> None:
    """Show the size of the cache, or empty it. No study, run or model is ever deleted."""
    root = cache_root()
    rows = []
    total = 0
    for title, name in _CACHED.items():
        sizes = [path.stat().st_size for path in root.glob(f"{name}-v[0-9]/**/*") if path.is_file()]
        rows.append((title, len(sizes), console.size(sum(sizes))))
        total += sum(sizes)
        if delete:
            for folder in root.glob(f"{name}-v[0-9]"):
                shutil.rmtree(folder)
    print(console.table(["entries", "files", "size"], rows))
    if delete:
        print(f"Deleted {console.size(total)} from {root}.")
    else:
        emptying = command("clean", {"delete": True})
        print(f"The cache in {root} holds {console.size(total)}. To empty it: {emptying}")


def example(**keywords: Any) -> None:
    """Draw the tutorial's synthetic smears, with marked cells, ages and follow-up, into a new folder."""
    folder = declared.ExampleOptions(**keywords).folder
    from raamil.synthetic.example import COHORTS, example_files

    writer = Location.of_this_process().writer()
    writer.check_folder("DIR", folder)
    writer.files("DIR", folder, example_files())
    drawn = ", ".join(COHORTS)
    print(f"Drew {drawn}, cells.csv and follow-up.csv in {folder}. They are cartoons, and no real smears.")


VERBS: dict[str, tuple[Callable[..., int | None], type[Options]]] = {
    "run": (run, declared.RunOptions),
    "crossval": (crossval, declared.CrossvalOptions),
    "check": (check, _CheckFlags),
    "predict": (predict, declared.PredictOptions),
    "evaluate": (evaluate, declared.EvaluateOptions),
    "export": (export, declared.ExportOptions),
    "report": (report, declared.ReportOptions),
    "ui": (ui, declared.UiOptions),
    "list": (list_studies, Options),
    "compare": (compare, declared.CompareOptions),
    "clean": (clean, declared.CleanOptions),
    "example": (example, declared.ExampleOptions),
}


def run_verb(verb: str, words: Sequence[str]) -> NoReturn:
    act, options = VERBS[verb]
    run_command(lambda: act(**Parser(verb, act.__doc__, options, words).keywords()))


def run_as_module(verb: str) -> NoReturn:
    """``python -m search.VERB``."""
    spell_as_modules()
    run_verb(verb, sys.argv[1:])
