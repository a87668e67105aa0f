"""Giving a study of an earlier release the bags and the split that it was made with, and saying where today's differ.

Its trials can be compared only on those very files and pixels. raamil 0.1 decoded some TIFFs wrongly, and took masks,
heatmaps and undiagnosed patients into a study. 0.2 left out photographs by their names and the class NAT, and saw a
split only in the columns ``split`` and ``fold``. Both read every slide as OpenSlide does, knew files only by their
suffixes, and took normal tissue and codes such as 99 into a study.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from raamil.cohort.disk.companions import telling_words
from raamil.cohort.findings import Finding, grouped
from raamil.cohort.label_table import plain
from raamil.cohort.patients import HOLDOUT, Cohort, Patient
from raamil.cohort.spellings import missing_labels
from raamil.cohort.split_statements import FOLD_HEADERS, SPLIT_HEADERS
from raamil.cohort.stated_split import with_stated_split
from raamil.errors import InputError, listed
from raamil.images.openslide_scans import OpenSlideScan
from raamil.images.scans import Scan
from raamil.images.slide_files import is_slide
from raamil.release_0_1 import former_copy
from raamil.sources.kinds import inspect_file, suffixes
from raamil.sources.picture import Picture
from raamil.sources.source import Source
from raamil.sources.whole_slide import WholeSlide
from raamil.tables.categories import class_key
from search.study.plan import Plan

_NEWER_ERRORS = {
    "nearly black", "constant features", "only masks", "two encoders", "rival labels", "unknown format", "two powers",
    "other pixel size", "other magnification", "coordinates as features", "only normal tissue", "unexplained table",
    "unclear classes",
}  # fmt: skip
"""The kinds of finding that did not stop an earlier release."""
_NEWER_SUFFIXES = {
    ".npz", ".btf", ".tf8", ".afi", ".zarr", ".i2syntax", ".tmap", ".mds", ".mdsx", ".lsm", ".zvi", ".oib", ".oir",
    ".cr3", ".arw",
}  # fmt: skip
_FORMER_SUFFIXES = (suffixes(pixels=True) | suffixes(pixels=False)) - _NEWER_SUFFIXES


class _FormerSlide(WholeSlide):
    def _scan(self, path: Path) -> Scan:
        return OpenSlideScan(path)


def as_stored(plan: Plan, cohort: Cohort, folder: Path) -> tuple[Cohort, list[str]]:
    """The cohort in ``folder`` as the study's release read it, and where today's rules would make the study otherwise.

    Files that were changed, added or removed since still differ.
    """
    departures = [*_of_the_split(plan, cohort, folder), *_of_the_tiles(plan, cohort), *_of_the_classes(plan, cohort)]
    steps = _with_undiagnosed, _without_the_class_nat, _without_unlisted_files, _without_named_photographs
    for step in (*steps, _with_former_files):
        cohort, found = step(plan, cohort)
        departures += found
    problems = [problem for patient in cohort.patients for problem in patient.problems]
    refused = grouped(fault for fault in (*cohort.faults, *problems) if fault.kind in _NEWER_ERRORS)
    departures += [f"A new study would be refused. {message}" for message in refused]

    def as_then(patient: Patient) -> Patient:
        sources = tuple(replace(source, geometry="") for source in patient.sources)
        return replace(patient, sources=sources, problems=_older(patient.problems))

    cohort = replace(cohort, patients=tuple(map(as_then, cohort.patients)), faults=_older(cohort.faults))
    return _with_split_columns(cohort, folder), departures


def _older(faults: tuple[Finding, ...]) -> tuple[Finding, ...]:
    return tuple(fault for fault in faults if fault.kind not in _NEWER_ERRORS)


def _with_split_columns(cohort: Cohort, folder: Path) -> Cohort:
    """The sides and folds that an earlier release would see in the table."""
    bare = [
        Patient(p.id, columns={h: v for h, v in p.columns.items() if plain(h) in (*SPLIT_HEADERS, *FOLD_HEADERS)})
        for p in cohort.patients
    ]
    stated = with_stated_split(replace(cohort, patients=tuple(bare)), folder).patients
    patients = (replace(p, side=own.side, fold=own.fold) for p, own in zip(cohort.patients, stated, strict=True))
    return replace(cohort, patients=tuple(patients), linked=())


def _of_the_split(plan: Plan, cohort: Cohort, folder: Path) -> Iterator[str]:
    folds = {patient.id: patient.fold for patient in plan.patients}
    today = with_stated_split(replace(cohort, faults=()), folder)
    if trained := [p.id for p in today.patients if p.side == HOLDOUT and folds.get(p.id) is not None]:
        yield (
            f"By {today.split_by}, {len(trained)} patients are for testing, and this study trained on them: "
            f"{listed(trained)}. Its figures are not those of that split."
        )
    yield from (f"A new study would be refused. {message}" for message in grouped(today.faults))
    if parted := [names for names in cohort.linked if len({folds[name] for name in names if name in folds}) > 1]:
        yield (
            f"This study parts patients who may be one person ({listed(' and '.join(names[:4]) for names in parted)}). "
            "If they are, its figures are too high."
        )


def _of_the_classes(plan: Plan, cohort: Cohort) -> Iterator[str]:
    if cohort.table is None and cohort.classes and set(cohort.classes).isdisjoint(plan.classes):
        yield f"Its classes are the folders {listed(plan.classes)}. Today they would be {listed(cohort.classes)}."


def _of_the_tiles(plan: Plan, cohort: Cohort) -> Iterator[str]:
    def has_strip(source: Source) -> bool:
        side = plan.view["tile"] * (plan.view.get("mpp", 1) / source.mpp if source.mpp else 1)
        return any(length % side > side / 32 for length in source.size)

    if "tile" in plan.view and any(has_strip(source) for patient in cohort.patients for source in patient.sources):
        yield "In training, this study leaves out any strip at the right or bottom edge that is narrower than a token."


def _with_undiagnosed(plan: Plan, cohort: Cohort) -> tuple[Cohort, list[str]]:
    """Only those whose stored label is itself no diagnosis come back. A label that was withdrawn stays so."""
    missing = missing_labels(patient.label for patient in plan.patients)
    labels = {patient.id: patient.label for patient in plan.patients if patient.label in missing}
    back = [replace(patient, label=labels[patient.id]) for patient in cohort.undiagnosed if patient.id in labels]
    if not back:
        return cohort, []
    back = [replace(patient, sources=tuple(_readable(plan, patient.paths))) for patient in back]
    patients = tuple(sorted((*cohort.patients, *back), key=lambda patient: patient.id))
    return replace(cohort, patients=patients), [
        f"Patients with no diagnosis are a class: {listed(p.id for p in back)}."
    ]


def _without_the_class_nat(plan: Plan, cohort: Cohort) -> tuple[Cohort, list[str]]:
    known = {patient.id for patient in plan.patients}
    out = [p.id for p in cohort.patients if class_key(p.label) == "nat" and p.id not in known]
    if not out or "nat" in map(class_key, plan.classes):
        return cohort, []
    patients = tuple(patient for patient in cohort.patients if patient.id not in out)
    return replace(cohort, patients=patients), [
        f"The class NAT was taken for no diagnosis, and left out: {listed(out)}."
    ]


def _without_unlisted_files(plan: Plan, cohort: Cohort) -> tuple[Cohort, list[str]]:
    keys = {key for patient in plan.patients for key in patient.keys}
    known = {source.path for patient in cohort.patients for source in patient.sources if source.key in keys}
    paths = (path for patient in cohort.patients for path in patient.paths if path not in known)
    out = {path for path in paths if path.suffix.lower() not in _FORMER_SUFFIXES and path not in cohort.listed_files}
    if not out:
        return cohort, []
    owners = {patient.id for patient in cohort.patients if not out.isdisjoint(patient.paths)}
    cohort = cohort.without(out)
    patients = [_with_sources(p, [*out], []) if p.id in owners else p for p in cohort.patients]
    kept = tuple(patient for patient in patients if patient.paths or patient.id not in owners)
    return replace(cohort, patients=kept), [f"Files with an unusual suffix were passed over: {listed(sorted(out))}."]


def _without_named_photographs(plan: Plan, cohort: Cohort) -> tuple[Cohort, list[str]]:
    keys = {key for patient in plan.patients for key in patient.keys}
    out = []
    for patient in cohort.patients:
        if strangers := [source.path for source in patient.sources if not keys & {source.key, source.former_key}]:
            words = telling_words([*patient.paths])
            out += [path for path in strangers if words[path]]
    note = f"Photographs were taken for masks or labels by their names, and left out: {listed(out)}."
    return cohort.without(out), [note] if out else []


def _with_former_files(plan: Plan, cohort: Cohort) -> tuple[Cohort, list[str]]:
    today = {source.key for patient in cohort.patients for source in patient.sources}
    missing = {key for patient in plan.patients for key in patient.keys} - today
    former = dict(_former_readings(plan, cohort, missing)) if missing else {}
    if not former:
        return cohort, []
    owners = {path: patient.id for patient in cohort.patients for path in patient.paths}
    patients = {patient.id: patient for patient in cohort.patients}
    originals = {source.key: path for path, source in former.items()}
    for enrolled in plan.patients:
        restored = [originals[key] for key in enrolled.keys if key in originals]
        renamed = (owners[path] for path in restored if path in owners and enrolled.id not in patients)
        if restored and (patient := patients.get(next(renamed, enrolled.id))):
            replaced = [path for path in patient.paths if path in former]
            patients[patient.id] = _with_sources(patient, replaced, [former[path] for path in restored])
    note = f"{len(former)} files now read differently, or are left out of bags: {listed(former)}."
    return replace(cohort, patients=tuple(patients.values())), [note]


def _readable(plan: Plan, paths: tuple[Path, ...]) -> Iterator[Source]:
    for path in paths:
        with suppress(InputError):
            yield inspect_file(path, plan.view.get("slide_mpp"))


def _former_readings(plan: Plan, cohort: Cohort, missing: set[str]) -> Iterator[tuple[Path, Source]]:
    """The files that once gave the missing hashes, each with an image that has that hash."""
    sources = (
        *(source for patient in cohort.patients for source in patient.sources),
        *_readable(plan, cohort.set_aside),
    )
    read = {source.path: source for source in sources}
    for path in (*(path for patient in cohort.patients for path in patient.paths), *cohort.set_aside):
        source = read.get(path)
        if source is None or source.former_key in missing:
            source = next((former for former in _as_once_read(plan, path) if former.key in missing), None)
        if source is not None and source.key in missing:
            yield path, source


def _as_once_read(plan: Plan, path: Path) -> Iterator[Source]:
    if is_slide(path):
        for source in (_FormerSlide(path, mpp=plan.view.get("slide_mpp")), Picture(path)):
            with suppress(InputError):
                yield source.described()
    if copy := former_copy(path):
        yield inspect_file(copy)


def _with_sources(patient: Patient, replaced: list[Path], restored: list[Source]) -> Patient:
    sources = (*(source for source in patient.sources if source.path not in replaced), *restored)
    paths = (*(path for path in patient.paths if path not in replaced), *(source.path for source in restored))
    # A file that today's decoder refuses is no problem once its former pixels stand in for it.
    problems = () if len(sources) == len(paths) and replaced else patient.problems
    return replace(patient, paths=paths, sources=sources, problems=problems)
