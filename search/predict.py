"""Predict for new patients with a registered or exported model, and write a CSV."""

from search.cli import commands

__all__: list[str] = []


def main() -> int:
    parser = commands.Parser("predict", __doc__)
    add = parser.add_argument
    add("model", metavar="MODEL_URI", help="such as models:/raamil-demo@champion, or an exported folder")
    add("data", type=commands.path, metavar="PATH", help="one patient's folder, a folder of patients, or a cohort")
    add("--out", type=commands.path, metavar="FILE.csv", help="default: standard output")
    add("--heatmaps", type=commands.path, metavar="DIR", help="write attention maps and the most attended regions here")
    add("--one-patient", action="store_true", help="PATH's subfolders are one patient's slides, and not patients")
    parser.add_device_flag()
    parser.add_cohort_flags()
    flags = parser.parse_args()
    commands.check_output(flags.out)

    from search.workflows.predict_patients import predict_folder

    return predict_folder(flags)


if __name__ == "__main__":
    commands.run_command(main)
