"""Measure raamil's speed on the CPU, on real tokens. It needs Linux and an idle machine."""

import argparse
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import search  # noqa: F401  (turns telemetry off before MLflow is imported)

# isort: split
from benchmarks import inference, steps, studies
from benchmarks.inputs import first_job
from benchmarks.timing import Row
from raamil.cohort.audit import audit
from raamil.cohort.patients import Reading
from raamil.features.pretrained import load_encoder
from raamil.synthetic.demo import demo_cohort
from search.models.registry import model_uri


def show(rows: list[Row]) -> None:
    for name, value in rows:
        print(f"{name:<66}{value}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a cohort (default: the synthetic one)")
    parser.add_argument("--trials", type=int, default=50, help="the size of the study")
    parser.add_argument("--keep", type=Path, help="a new folder to keep the study in. Only then is its hold-out opened")
    arguments = parser.parse_args()

    with TemporaryDirectory(prefix="raamil-benchmark-") as name:
        scratch = Path(name)
        os.environ["RAAMIL_CACHE"] = str(scratch / "cache")
        data = (arguments.data or demo_cohort()).resolve()
        flags = ["--data", data, "--encoder", "dinov2-small"]
        (study := arguments.keep or scratch / "study").mkdir(parents=True)
        closed = [] if arguments.keep else ["--no-holdout"]
        show(studies.measure_study(["--trials", arguments.trials, *flags, *closed], study))
        show(studies.measure_workers(flags, scratch))
        show(studies.measure_help())

        encoder, model = load_encoder("dinov2-small"), model_uri(data.name)
        job, paths = first_job(data, encoder), [path for p in audit(Reading(data)).patients for path in p.paths]
        show(steps.measure_steps(job))
        show(steps.measure_growth(job, scratch / "growth"))
        show(inference.measure_tokenising(encoder, paths, scratch))
        show(inference.measure_serving(encoder, paths, model, study))
        show(inference.measure_checking(paths, scratch))
        show(inference.measure_large_bag(model, study, scratch))


if __name__ == "__main__":
    main()
