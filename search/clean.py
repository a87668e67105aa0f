"""Show the size of the cache, or empty it. No study, run or model is ever deleted."""

from raamil.files import cache_root
from search import console
from search.cli.exit_codes import run_command
from search.cli.flags import Parser
from search.command_text import command
from search.study.options import CleanOptions
from search.workflows.clean_cache import clean_cache

__all__: list[str] = []


def main(words: list[str] | None = None) -> None:
    options = CleanOptions(**Parser("clean", __doc__, CleanOptions, words).keywords())
    parts = clean_cache(options)
    total = console.size(sum(part.size for part in parts))
    if not parts:
        print(f"The cache in {cache_root()} is empty.")
        return
    rows = [(part.name, part.files, console.size(part.size)) for part in parts]
    print(console.table(["entries", "files", "size"], rows))
    if options.delete:
        print(f"Deleted {total} from {cache_root()}.")
    else:
        print(f"The cache in {cache_root()} holds {total}. To empty it: {command('clean', {'delete': True})}")


if __name__ == "__main__":
    run_command(main)
