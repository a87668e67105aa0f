"""Search RAA-MIL's settings on a cohort, register the best trial's ensemble, and evaluate it once.
The same command again resumes. With no --data it runs on a synthetic demo cohort."""

from raamil.nn.settings import MODELS, SETTINGS
from search.cli import commands

__all__: list[str] = []


def _parser() -> commands.Parser:
    parser = commands.Parser("run", __doc__)
    add, count = parser.add_argument, commands.at_least(1)
    add("--trials", type=count, metavar="N", help="the study's total (default: 50)")
    add("--data", type=commands.path, metavar="DIR", help="the cohort's folder")
    add("--study", metavar="NAME", help="the study's name (default: the cohort's folder's, or demo)")
    add("--encoder", metavar="NAME", help="lunit-dino (default with --data), dinov2-small, or a timm model")
    add("--weights", type=commands.path, metavar="FILE", help="the encoder's weights, in place of a download")
    add("--config", type=commands.path, metavar="FILE.toml", help="settings to fix or to search")
    add("--model", choices=MODELS, help=f"{SETTINGS['model'].metadata['meaning']} (default: raa)")
    for setting in (SETTINGS["max_epochs"], SETTINGS["patience"]):
        meaning = f"{setting.metadata['meaning']} (default: {setting.default})"
        add(f"--{setting.name.replace('_', '-')}", type=count, metavar="N", help=meaning)
    add("--seed", type=commands.at_least(0), metavar="N", help="seeds the sampler and the training (default: 0)")
    add("--split-seed", type=commands.at_least(0), metavar="N", help="seeds the hold-out and the folds (default: 0)")
    add("--workers", type=count, metavar="N", help="folds trained at once (default: one for each core or GPU)")
    parser.add_device_flag()
    add(
        "--timeout",
        type=commands.at_least(0, float),
        metavar="SECONDS",
        help="start no trial after searching this long",
    )
    add("--no-prune", action="store_true", help="train all five folds of every trial")
    add("--no-holdout", action="store_true", help="leave the hold-out closed, in this and every later run")
    add("--cluster", metavar="ADDRESS", help="train the folds on this Dask scheduler's workers")
    add("--storage", metavar="URL", help="Optuna's database (default: optuna.db)")
    parser.add_cohort_flags()
    return parser


def main() -> None:
    flags = _parser().parse_args()

    from search.stores.locations import storage_url, study_name
    from search.stores.locks import database_lock, study_lock

    name, flags.storage = study_name(flags.study, flags.data), storage_url(flags.storage)
    # The locks come before the slow imports, so that a second driver is refused at once.
    with study_lock(name), database_lock(flags.storage, name):
        from search.workflows.run_study import run_study

        print(run_study(name, flags))


if __name__ == "__main__":
    commands.run_command(main)
