"""From a reader's annotations to each patient's marks. An unmarked cell is never taken to be normal."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from raamil.cohort.findings import Finding, Kind
from raamil.cohort.ids import NameMatcher
from raamil.cohort.manifest import Cohort
from raamil.cohort.patients import Patient
from raamil.errors import InputError, listed
from raamil.files import file_name
from raamil.images.marks import Mark
from raamil.images.positions import Box
from raamil.marks.annotation_files import Annotation, read_geojson, read_table, stem_of
from raamil.sources.source import Source
from raamil.tables.values import class_key, possible_codes, says_missing

NORMAL, UNREVIEWED = "normal", "unreviewed"


@dataclass(frozen=True)
class Marks:
    by_patient: Mapping[str, Sequence[Mark]]
    caveats: Sequence[Finding] = ()
    description: str = ""
    """How they were read, in words."""


def read_marks(
    path: Path, cohort: Cohort, normal_cells: Sequence[str], positive: Sequence[str], encoding: str | None = None
) -> Marks:
    """``positive`` are the diagnoses that can have abnormal cells. If it is empty, all can."""
    patients = {patient.id: patient for patient in cohort.patients}
    found = list(_from_geojson(path, cohort)) if path.is_dir() or stem_of(path) else read_table(path, encoding)
    found = [each for each in found if class_key(each.label) != UNREVIEWED]
    ids = NameMatcher(patients)
    found = [replace(each, patient=fits[0]) if len(fits := ids.fits(each.patient)) == 1 else each for each in found]
    _refuse_missing_classes(found, normal_cells)
    strangers = sorted({each.patient for each in found} - patients.keys())
    known = [each for each in found if each.patient in patients]
    normal = _normal_classes(path, known, patients, normal_cells)
    normal |= {class_key(name) for name in cohort.classes if positive and name not in positive}

    marks, misplaced = defaultdict[str, set[Mark]](set), set()
    extents: dict[str, Box | None] = {}
    for each in known:
        patient = patients[each.patient]
        source = _source(each, patient)
        if each.box and source.key not in extents:
            extents[source.key] = source.extent()
        _require_inside(each, source, extents.get(source.key))
        if (is_normal := class_key(each.label) in normal) or not positive or patient.label in positive:
            marks[patient.id].add(Mark(source.key, each.box, is_normal, each.suggested))
        else:
            misplaced.add(patient.id)
    if all(mark.normal for own in marks.values() for mark in own):
        others = f" It names {listed(strangers)}, who are not in the cohort." if strangers else ""
        others += f" Those of {listed(sorted(misplaced))} are outside --positive." if misplaced else ""
        raise InputError(
            f"--annotations {path} has no usable mark of an abnormal cell.{others} Check the patients' ids and the "
            "cells' classes, or leave --annotations out."
        )
    caveats = []
    if strangers:
        cause = f"Marks on patients who are not in the cohort are left out: {listed(strangers)}"
        caveats.append(Finding(Kind.NOTE, cause))
    if misplaced:
        cause = f"Abnormal cells in patients outside --positive are left out: {listed(sorted(misplaced))}"
        caveats.append(Finding(Kind.NOTE, cause, "Check those patients' diagnoses."))
    kinds = Counter(mark.normal for of_patient in marks.values() for mark in of_patient)
    abnormal = sorted({each.label for each in known if class_key(each.label) not in normal})
    description = (
        f"Marked cells: {kinds[False]} abnormal and {kinds[True]} normal, in {len(marks)} patients. "
        f"Abnormal classes: {listed(abnormal)}."
    )
    return Marks({name: sorted(of_patient, key=repr) for name, of_patient in marks.items()}, caveats, description)


def short_paths(patient: Patient) -> dict[Source, str]:
    """Each file's path within the folder that holds all of the patient's."""
    folder = os.path.commonpath([source.path.absolute().parent for source in patient.sources])
    return {source: source.path.absolute().relative_to(folder).as_posix() for source in patient.sources}


def geojson_names(patient: Patient) -> dict[Source, str]:
    """Each file's stem; or where two have one stem, its short path with ~ between the folders."""
    stems, paths = Counter(source.path.stem.casefold() for source in patient.sources), short_paths(patient)
    return {
        s: s.path.stem if stems[s.path.stem.casefold()] == 1 else path.replace("/", "~") for s, path in paths.items()
    }


def _refuse_missing_classes(found: Sequence[Annotation], normal_cells: Sequence[str]) -> None:
    """Any class that is not normal counts as abnormal, and so would a code for a missing value."""
    labels = {each.label for each in found if each.label}
    missing = (set(filter(says_missing, labels)) | possible_codes(labels)).difference(normal_cells)
    if first := next((each for each in found if each.label in missing), None):
        raise InputError(
            f'{first.where}: the class "{first.label}" looks like a code for a missing value. Write the cell\'s class '
            "in words, or Unreviewed to leave the cell out."
        )


def _normal_classes(
    path: Path, known: Sequence[Annotation], patients: Mapping[str, Patient], named: Sequence[str]
) -> set[str]:
    names = {class_key(each.label): each.label for each in known}
    if absent := [f'"{name}"' for name in named if class_key(name) not in {NORMAL, *names}]:
        raise InputError(
            f"--normal-cells: no cell in {path} has the class {listed(absent)}. The classes there are "
            f"{listed(sorted(names.values()), 30)}. Put quotes around a name that has spaces."
        )
    known = [each for each in known if not each.suggested and class_key(each.label) != NORMAL]
    counts = Counter(class_key(each.label) for each in known)
    if not named and len(counts) > 1:
        commonest = counts.most_common(1)[0][0]
        diagnoses = {patients[each.patient].label for each in known if class_key(each.label) == commonest}
        if diagnoses == {patient.label for patient in patients.values()}:
            raise InputError(
                f'{path}: the commonest cells, "{names[commonest]}", are marked in patients of every diagnosis. If '
                f'they are normal, give --normal-cells "{names[commonest]}"; if not, give --normal-cells Normal.'
            )
    return {NORMAL, *map(class_key, named)}


def _source(annotation: Annotation, patient: Patient) -> Source:
    """By its path's end, or else by its name or its stem."""
    given = PurePosixPath(annotation.image.replace("\\", "/").casefold())
    paths = {source: PurePosixPath(source.path.as_posix().casefold()) for source in patient.sources}
    candidates = (
        [source for source, path in paths.items() if path.parts[len(path.parts) - len(given.parts) :] == given.parts]
        or [source for source, path in paths.items() if path.name == given.name]
        or [source for source, path in paths.items() if path.stem in (given.name, given.stem)]
    )
    if len({source.key for source in candidates}) != 1:
        files = listed(source.path.name for source in patient.sources)
        raise InputError(
            f'{annotation.where}: "{annotation.image}" does not name one file of the patient {patient.id}, who has '
            f"{files}. Put the file's name in the column image."
        )
    return candidates[0]


def _require_inside(annotation: Annotation, source: Source, extent: Box | None) -> None:
    if annotation.box is None:
        return
    if extent is None:
        raise InputError(
            f"{annotation.where}: {source.path} has no coordinates, so a cell cannot be placed in it. Give .h5 files "
            "with coords, or leave x and y empty to mark the whole file."
        )
    left, top, right, bottom = annotation.box
    x, y = (left + right) / 2, (top + bottom) / 2
    if not (extent[0] <= x <= extent[2] and extent[1] <= y <= extent[3]):
        raise InputError(
            f"{annotation.where}: the mark at x {x:g}, y {y:g} lies outside {source.path}, which spans x {extent[0]} "
            f"to {extent[2]} and y {extent[1]} to {extent[3]}. So the marks' scale or origin is wrong. Give pixels at "
            "full resolution, from the top left corner."
        )


def _from_geojson(path: Path, cohort: Cohort) -> Iterator[Annotation]:
    """Each file is beside its image, or in a folder named after the patient, or has a stem that only one image has."""
    by_stem = defaultdict(list)
    for patient in cohort.patients:
        for source, own in geojson_names(patient).items():
            for name in {own.casefold(), source.path.stem.casefold(), source.path.name.casefold()}:
                by_stem[name].append((patient, source))
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        if (stem := stem_of(file)) is None or file.name.startswith("._"):
            continue
        named = by_stem[stem.casefold()]
        owners = (
            [(patient, source) for patient, source in named if source.path.parent.resolve() == file.parent.resolve()]
            or [
                (patient, source)
                for patient, source in named
                if file.parent.name in (patient.id, file_name(patient.id))
            ]
            or (named if path in (file, file.parent) else [])
        )
        if len(owners) > 1:
            raise InputError(
                f"{file} may belong to {listed(source.path for _, source in owners)}. Put it beside its image, or in "
                "a folder that is named after its patient."
            )
        if not owners:  # It is refused if the folder is a patient's, and otherwise named as a stranger's.
            yield from read_geojson(file, stem if path in (file, file.parent) else file.parent.name, stem)
            continue
        ((patient, source),) = owners
        x, y = source.scanned_corner()
        for each in read_geojson(file, patient.id, str(source.path)):
            yield replace(each, box=each.box and (each.box[0] + x, each.box[1] + y, each.box[2] + x, each.box[3] + y))
