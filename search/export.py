"""Copy a study's champion to a folder that serves without the tracking store. It holds no patient's data."""

import shlex
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from raamil.errors import InputError
from search.cli import commands

__all__: list[str] = []


def main() -> None:
    parser = commands.Parser("export", __doc__)
    parser.add_argument("--study", required=True, metavar="NAME")
    parser.add_argument("--out", type=commands.path, required=True, metavar="DIR", help="a new or empty folder")
    flags = parser.parse_args()
    out = flags.out.resolve()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{flags.out} is not an empty folder, and nothing is overwritten. Give another --out.")

    from search.models.registry import downloaded, model_uri, require_champion
    from search.study.stored import open_study

    champion = require_champion(open_study(flags.study))
    out.parent.mkdir(parents=True, exist_ok=True)
    with downloaded(model_uri(flags.study, champion.version)) as model, TemporaryDirectory(dir=out.parent) as scratch:
        draft = Path(shutil.copytree(model, Path(scratch) / "model"))
        usage = "pip install -r requirements.txt\n    mlflow models serve -m . --env-manager local -p 5001"
        (draft / "README.md").write_text(f"{champion.description}\n\nTo serve it:\n\n    {usage}\n", "utf-8")
        draft.chmod(0o755)
        if out.exists():  # It may be a mount point or someone's current folder, so it stays.
            shutil.copytree(draft, out, dirs_exist_ok=True)
        else:
            draft.rename(out)
    print(f"Exported version {champion.version} to {flags.out}. To serve it:")
    print(f"  mlflow models serve -m {shlex.quote(str(flags.out))} --env-manager local -p 5001")


if __name__ == "__main__":
    commands.run_command(main)
