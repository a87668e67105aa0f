"""Opening every file of a cohort before any compute, and listing all its problems at once."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from raamil.cohort.findings import Finding, Kind
from raamil.cohort.layouts import list_cohort
from raamil.cohort.manifest import Cohort, Manifest
from raamil.cohort.patients import Reading
from raamil.cohort.people import with_people
from raamil.cohort.shortcuts import shortcuts
from raamil.cohort.specimens import without_companions, without_normal_tissue
from raamil.cohort.unlike import unlike_slides, with_unlike_features
from raamil.errors import InputError
from raamil.parallel import Progress, in_threads
from raamil.sources.kinds import inspect_file
from raamil.sources.source import Source

_TOO_FEW_BITS = (
    "If it holds 10-, 12- or 14-bit values in a 16-bit file that does not say so, save it again scaled to the full "
    "range. Otherwise remove it."
)


def audit(reading: Reading, progress: Progress | None = None) -> Cohort:
    """Read a labelled cohort. Problems are listed in the result, and never raised."""
    try:
        manifest = inspected(list_cohort(reading), progress, reading.slide_mpp)
    except InputError as error:
        return Manifest(errors=[Finding.of_error(error)]).cohort()
    manifest = with_people(with_unlike_features(manifest))
    return manifest.noting(*shortcuts(manifest.patients), errors=_unfit_to_learn_from(manifest)).cohort()


def inspected(manifest: Manifest, progress: Progress | None = None, slide_mpp: float | None = None) -> Manifest:
    """With what each file holds, less what is no specimen. An unreadable file is its patient's problem."""
    manifest = without_normal_tissue(manifest)
    found = inspect_files([row.path for bag in manifest.bags.values() for row in bag], progress, slide_mpp)
    sources = {path: source for path, source in found.items() if isinstance(source, Source)}
    manifest = without_companions(manifest.filled(lambda row: replace(row, source=sources.get(row.path))))
    errors = []
    for patient, bag in manifest.bags.items():
        for row in bag:
            if isinstance(result := found[row.path], InputError):
                errors.append(Finding.of_error(result, patient))
            elif result.dark:
                cause = f'Patient "{patient}": {row.path} is nearly black'
                errors.append(Finding(Kind.UNUSABLE, cause, _TOO_FEW_BITS, owner=patient))
    return manifest.noting(*_doubts(manifest), errors=[*errors, *unlike_slides(manifest)])


def inspect_files(
    paths: list[Path], progress: Progress | None, slide_mpp: float | None
) -> dict[Path, Source | InputError]:
    def inspect(path: Path) -> Source | InputError:
        try:
            return inspect_file(path, slide_mpp)
        except InputError as error:
            error.__cause__ = error.__context__ = None  # Their tracebacks would keep what was read of the file.
            return error.with_traceback(None)

    paths = list(dict.fromkeys(paths))
    return dict(zip(paths, in_threads(inspect, paths, progress), strict=True))


def _doubts(manifest: Manifest) -> Iterator[Finding]:
    bags = {name: [row.source for row in bag if row.source] for name, bag in manifest.bags.items()}
    pictures = [source for bag in bags.values() for source in bag if source.is_field and not source.dark]
    if blank := [source.path for source in pictures if source.blank]:
        yield Finding(Kind.BLANK, "Blank images, which are used as they are", "Remove any mistakes.", paths=blank)
    if masks := [source.path for source in pictures if source.mask_like]:
        yield Finding(Kind.FLAT, "Images of a few flat colours, as masks are", "Remove any masks.", paths=masks)
    if repeats := [name for name, bag in bags.items() if len({source.key for source in bag}) < len(bag)]:
        yield Finding(Kind.REPEATED, "Patients with the same image twice, which then counts twice", patients=repeats)


def _unfit_to_learn_from(manifest: Manifest) -> Iterator[Finding]:
    """What a prediction flags through its status, and a study must not take for a patient."""
    sources = [source for patient in manifest.patients for source in patient.sources]
    if empty := [source.path for source in sources if source.blank and not source.has_pixels]:
        cause = "Files with one value in every feature, as when their extraction has failed"
        yield Finding(Kind.UNUSABLE, cause, "Extract them again, or remove them.", paths=empty)
    masks = {source.path for source in sources if source.mask_like and not source.dark}
    flat = [bag[0].path for bag in manifest.bags.values() if all(row.path in masks and not row.named for row in bag)]
    if 0 < len(flat) < len(manifest.bags) / 2:  # Where most are so, drawings or masks are what the cohort is about.
        fix = "Add their photographs, or remove those patients."
        yield Finding(Kind.LAYOUT, "Some patients have only masks", fix, paths=flat)
