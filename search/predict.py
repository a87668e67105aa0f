"""Predict for new patients with a registered or exported model, and write a CSV."""

from search import cli

__all__: list[str] = []


def main() -> int:
    parser = cli.Parser("predict", __doc__)
    add = parser.add_argument
    add("model", metavar="MODEL_URI", help="such as models:/raamil-demo@champion, or an exported folder")
    add("data", type=cli.path, metavar="PATH", help="one patient's folder, a folder of patients, or a cohort")
    add("--out", type=cli.path, metavar="FILE.csv", help="default: standard output")
    add("--heatmaps", type=cli.path, metavar="DIR", help="write attention maps and the most attended regions here")
    add("--one-patient", action="store_true", help="PATH's subfolders are one patient's slides, and not patients")
    parser.add_device_flag()
    parser.add_cohort_flags()
    flags = parser.parse_args()
    cli.check_output(flags.out)

    from search.batch import predict_folder

    return predict_folder(flags)


if __name__ == "__main__":
    cli.run_command(main)
