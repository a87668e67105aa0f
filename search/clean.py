"""Show the size of the cache, or empty it. No study, run or model is ever deleted."""

import shutil

from raamil.files import cache_root
from search import console
from search.cli.exit_codes import run_command
from search.cli.flags import Parser
from search.command_text import command
from search.study.options import CleanOptions

# Only folders that raamil fills, and can fill again: RAAMIL_CACHE may name a folder that holds other things too.
_ENTRIES = {"tokens": "tokens-v[0-9]", "image checks": "images-v[0-9]", "empty stores": "stores-v[0-9]"}


def main(words: list[str] | None = None) -> None:
    options = CleanOptions(**Parser("clean", __doc__, CleanOptions, words).keywords())
    parts = {}
    for name, pattern in _ENTRIES.items():
        folders = list(cache_root().glob(pattern))
        if sizes := [path.stat().st_size for folder in folders for path in folder.rglob("*") if path.is_file()]:
            parts[name] = sizes
        if options.delete:
            for folder in folders:
                shutil.rmtree(folder)
    if not parts:
        print(f"The cache in {cache_root()} is empty.")
        return
    rows = [(name, len(sizes), console.size(sum(sizes))) for name, sizes in parts.items()]
    print(console.table(["entries", "files", "size"], rows))
    total = console.size(sum(map(sum, parts.values())))
    if options.delete:
        print(f"Deleted {total} from {cache_root()}.")
    else:
        print(f"The cache in {cache_root()} holds {total}. To empty it: {command('clean', {'delete': True})}")


if __name__ == "__main__":
    run_command(main)
