"""From a reader's annotations to each patient's marks. An unmarked cell is never taken to be normal."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from raamil.cohort.findings import Finding, Kind
from raamil.cohort.ids import NameMatcher, stem_of
from raamil.cohort.listing import entries
from raamil.cohort.manifest import Cohort
from raamil.cohort.patients import Patient
from raamil.errors import InputError, listed
from raamil.files import file_name
from raamil.images.marks import Mark
from raamil.images.positions import Box
from raamil.marks.annotation_files import Annotation, geojson_stem, is_ignored, read_cells, read_geojson
from raamil.marks.cell_classes import check_named_classes, normal_classes
from raamil.marks.qupath_frame import QuPathFrame, Rectangle
from raamil.sources.kinds import suffixes
from raamil.sources.source import Source
from raamil.tables import spreadsheets
from raamil.tables.values import class_key, commonest_spellings

SAME_SPOT = 4
"""In pixels: how far apart two rounds' points on one cell may be."""


@dataclass(frozen=True)
class Marks:
    by_patient: Mapping[str, Sequence[Mark]]
    caveats: Sequence[Finding] = ()
    description: str = ""
    """How they were read, in words."""


def read_marks(
    paths: Path | Sequence[Path],
    cohort: Cohort,
    normal_cells: Sequence[str],
    positive: Sequence[str],
    encoding: str | None = None,
    abnormal_cells: Sequence[str] = (),
) -> Marks:
    """``positive`` are the diagnoses that can have abnormal cells. If it is empty, all can."""
    paths = [paths] if isinstance(paths, Path) else paths
    patients = {patient.id: patient for patient in cohort.patients}
    rounds = [list(_annotations(path, cohort, encoding)) for path in paths]
    found = [each for answers in rounds for each in answers]
    check_named_classes(found, normal_cells, abnormal_cells)
    strangers = sorted({each.patient for each in found if not is_ignored(each.label)} - patients.keys())
    latest = _latest_answers(rounds, patients)
    known = [each for answers in latest.values() for each in answers]
    is_normal = normal_classes(known, cohort, normal_cells, abnormal_cells, positive)

    marks, misplaced = defaultdict[str, set[Mark]](set), set()
    for (name, source), answers in latest.items():
        extent = source.extent() if any(each.box for each in answers) else None
        first_on_cell: dict[Rectangle, Annotation] = {}
        for each in answers:
            _require_inside(each, source, extent)
            first = first_on_cell.setdefault(each.box, each) if each.box else each
            if is_normal[class_key(first.label)] != is_normal[class_key(each.label)]:
                raise InputError(
                    f'{first.where} and {each.where} call one cell "{first.label}" and "{each.label}". Delete one, '
                    "or give each round's file to --annotations, the latest last."
                )
            if (normal := is_normal[class_key(each.label)]) or not positive or patients[name].label in positive:
                marks[name].add(Mark(source.key, each.box, normal, each.suggested))
            else:
                misplaced.add(name)
    if all(mark.normal for of_patient in marks.values() for mark in of_patient):
        others = f" It names {listed(strangers)}, who are not in the cohort." if strangers else ""
        others += f" Those of {listed(sorted(misplaced))} are outside --positive." if misplaced else ""
        raise InputError(
            f"--annotations {listed(paths)} has no usable mark of an abnormal cell.{others} Check the patients' ids, "
            "the cells' classes, and that each GeoJSON file is named after its image; or leave --annotations out."
        )
    caveats = []
    if strangers:
        cause = f"Marks on patients who are not in the cohort are left out: {listed(strangers)}"
        caveats.append(Finding(Kind.NOTE, cause))
    if misplaced:
        cause = f"Abnormal cells in patients outside --positive are left out: {listed(sorted(misplaced))}"
        caveats.append(Finding(Kind.NOTE, cause, "Check those patients' diagnoses."))
    kinds = Counter(mark.normal for of_patient in marks.values() for mark in of_patient)
    description = f"Marked cells: {kinds[False]} abnormal and {kinds[True]} normal, in {len(marks)} patients."
    classes = sorted(set(commonest_spellings(each.label for each in known).values()))
    read_as = {
        "Abnormal classes": [name for name in classes if not is_normal[class_key(name)]],
        "Normal classes": [name for name in classes if is_normal[class_key(name)]],
        "Left out": sorted({each.label for each in found if is_ignored(each.label)}),
    }
    description += "".join(f" {kind}: {listed(names, 30)}." for kind, names in read_as.items() if names)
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


def _latest_answers(
    rounds: Sequence[Sequence[Annotation]], patients: Mapping[str, Patient]
) -> dict[tuple[str, Source], list[Annotation]]:
    """By patient and file. An answer replaces those of earlier rounds on the same cell."""
    latest: dict[tuple[str, Source], list[Annotation]] = {}
    for answers in rounds:
        by_source = defaultdict(list)
        for each in answers:
            if each.patient in patients and not is_ignored(each.label):
                by_source[each.patient, _source(each, patients[each.patient])].append(each)
        _refuse_microns(by_source)
        for place, later in by_source.items():
            kept = [old for old in latest.get(place, ()) if not any(_same_cell(old.box, new.box) for new in later)]
            latest[place] = kept + later
    return latest


def _refuse_microns(by_source: Mapping[tuple[str, Source], Sequence[Annotation]]) -> None:
    """Microns that are taken for pixels crowd into the top left corner of every finely scanned slide."""
    on_slides = [
        (source, each, max(each.box[0] / source.size[0], each.box[1] / source.size[1]) <= source.mpp)
        for (_, source), answers in by_source.items()
        for each in answers
        if each.box and not each.unit_stated and source.mpp and source.mpp < 0.6
    ]
    are_enough = len({each.box for _, each, _ in on_slides}) >= 8 and len({source for source, _, _ in on_slides}) > 1
    if are_enough and all(fits for _, _, fits in on_slides):
        raise InputError(
            f"{on_slides[0][1].where} and the rest: every mark lies towards its slide's top left corner, as positions "
            'in microns would. Convert them to pixels; or if they are pixels, add a column "unit" that says px.'
        )


def _same_cell(one: Rectangle | None, other: Rectangle | None) -> bool:
    """Whether the centre of each lies in the other. A point need only lie in the outline."""
    if one is None or other is None:
        return one is other
    for axis in (0, 1):
        sides = [box[axis + 2] - box[axis] for box in (one, other)]
        apart = abs(one[axis] + one[axis + 2] - other[axis] - other[axis + 2]) / 2
        if apart > max((min(sides) or max(sides)) / 2, SAME_SPOT):
            return False
    return True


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


def _annotations(path: Path, cohort: Cohort, encoding: str | None) -> Iterator[Annotation]:
    ids = NameMatcher([patient.id for patient in cohort.patients])
    by_stem = defaultdict(list)
    for patient in cohort.patients:
        for source, written in geojson_names(patient).items():
            for name in set(map(str.casefold, (written, source.path.stem, source.path.name, stem_of(source.path)))):
                by_stem[name].append((patient, source))
    specimens = [file for patient in cohort.patients for file in patient.paths]
    of_cohort = {file.resolve() for file in (cohort.manifest.table, *specimens) if file}
    for file in _files(path, of_cohort) if path.is_dir() else [path]:
        if stem := geojson_stem(file):
            found = _from_geojson(file, stem, by_stem[stem.casefold()], path in (file, file.parent), ids)
        elif file.suffix.lower() in spreadsheets.SUFFIXES or (file == path and file.suffix.lower() != ".xml"):
            found = read_cells(file, encoding)
        else:
            raise InputError(
                f"{file} is in the format {file.suffix[1:].upper() or 'of no suffix'}, and marks are read from GeoJSON "
                "and tables. Export it as one of those, or move it out of the marks' folder."
            )
        positions = [value for each in found for value in each.box or ()]
        if any(value % 1 for value in positions) and max(positions) <= 1:
            raise InputError(f"{file}: x and y are fractions of 1. Multiply them by the image's size in pixels.")
        for each in found:
            yield replace(each, patient=fits[0]) if len(fits := ids.fits(each.patient)) == 1 else each


def _files(folder: Path, passed_over: set[Path]) -> Iterator[Path]:
    """All but specimens and hidden files. A MIRAX slide has a folder of its name."""
    passed_over.add(folder.resolve())  # A link may lead back here.
    for entry in entries(folder):
        is_specimen = entry.suffix.lower() in suffixes(pixels=True) | suffixes(pixels=False)
        if not (is_specimen or entry.resolve() in passed_over or Path(f"{entry}.mrxs").exists()):
            yield from _files(entry, passed_over) if entry.is_dir() else [entry]


def _from_geojson(
    file: Path, stem: str, named: Sequence[tuple[Patient, Source]], on_top: bool, ids: NameMatcher
) -> list[Annotation]:
    """Its image lies beside it, or is of the patient whom its folder names, or is known by its name alone."""
    folder = file.parent
    owners = (
        [(patient, source) for patient, source in named if source.path.parent.resolve() == folder.resolve()]
        or [(patient, source) for patient, source in named if folder.name in (patient.id, file_name(patient.id))]
        or [
            (patient, source)
            for patient, source in named
            if on_top or (not ids.fits(folder.name) and (patient.id in stem or patient.id not in source.path.parts))
        ]
    )
    if len(owners) > 1:
        raise InputError(
            f"{file} may belong to {listed(source.path for _, source in owners)}. Put it beside its image, or in "
            "a folder that is named after its patient."
        )
    if not owners:  # It is refused if the folder is a patient's, and otherwise named as a stranger's.
        return read_geojson(file, stem if on_top else folder.name, stem)
    ((patient, source),) = owners
    frame = QuPathFrame(source)
    found = read_geojson(file, patient.id, str(source.path))
    return [replace(each, box=each.box and frame.from_qupath(each.box)) for each in found]
