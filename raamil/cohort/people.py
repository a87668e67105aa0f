"""Signs that two patients are one person, who could otherwise land on both sides of the split."""

import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from scipy.cluster.hierarchy import DisjointSet

from raamil.cohort.findings import Finding, Kind
from raamil.cohort.ids import without_suffix
from raamil.cohort.manifest import Manifest, Row
from raamil.cohort.patients import FOLDS, Patient, headers_of
from raamil.errors import listed
from raamil.images.likeness import near_copies
from raamil.sources.picture import Picture
from raamil.sources.source import Source
from raamil.tables.values import class_key, plain, says_missing

_BARCODE = re.compile(r"(TCGA-[A-Z0-9]{2}-[A-Z0-9]{4}|C3[LN]-\d{5}|GTEX-[A-Z0-9]{4,5})", re.IGNORECASE)
"""A person, as TCGA, CPTAC and GTEx name one."""
_PARTS = "slide|block|section|scan|level|node|core|dx|sample|biopsy|smear|visit|image|img|field|cell|tile|patch|roi"
_NAMED_PART = rf"(?i)^(.+?)[-_ .]*(?:{_PARTS})[-_ ]?(?:\d+|[a-z]\d?)(?![a-z])"
_ENDINGS = (
    r"^(.*\d)[-_ .][A-Za-z]{0,2}\d{0,2}(?:\.|$)",
    r"^(.*\d)[A-Za-z]{1,2}\d?(?:\.|$)",
    r"^(.*\d)[-_ .][A-Za-z]{3,}$",
)
"""Ids such as P7-A, P7b and P7_left, with the person as the first group. Other things are named like that too."""
_FIRST_NUMBER = r"^(\D*\d+)[-_ ]"
_PERSON = re.compile(
    r"(original|orig|source|src|anon|study|bcr|tcga|hashed)?"
    r"(?P<who>patient|pat|pt|person|subject|subj|donor|participant|individual|case|animal|mouse|mrn|pid|nhs)"
    r"(submitter|study|trial|anon)?"
    r"(?P<id>id|uid|uuid|no|nr|num|number|code|barcode|name|key|ref|identifier|pseudonym|hash|md5|sha\d*)?(hash)?"
)
_MOST_SLIDES = 8
_TO_JOIN = "To make one patient of each person, give --id-pattern"

_Groups = dict[str, list[Patient]]
"""By a name of a person, the patients who have it."""


def connected(links: Iterable[Iterable[str]]) -> list[set[str]]:
    """The sets that result from merging all links that have an item in common."""
    sets = DisjointSet()
    for items in map(list, links):
        for item in items:
            sets.add(item)
            sets.merge(items[0], item)
    return sets.subsets()


def with_people(manifest: Manifest) -> Manifest:
    """With one ``person_id`` for the patients who share a near-copy or a name of a person."""
    patients = [patient for patient in manifest.patients if patient.paths]
    linking, common = _near_copies(patients)
    links = [list(copies) for copies in linking]
    aliases = defaultdict(set)
    warnings = []
    for sign, groups in _signs(manifest, patients):
        links += [[patient.id for patient in group] for group in groups.values()]
        for alias, group in groups.items():
            for patient in (patient for patient in group if class_key(alias) != class_key(patient.id)):
                aliases[patient.id].add(alias)
        if shared := [" and ".join(p.id for p in group[:3]) for group in groups.values() if len(group) > 1]:
            cause = f"Some patients may be one person ({listed(shared, 3)}), and are kept on one side and in one fold"
            warnings.append(Finding(Kind.ONE_PERSON, f"{cause}, by {sign}"))
    names: dict[str, str] = {}
    taken = set[str]()
    for ids in sorted(map(sorted, connected(links))):
        if known := sorted(set().union(*(aliases[name] for name in ids))) or ids[: len(ids) > 1]:
            person = known[0]
            while class_key(person) in taken:  # Two columns may number their people alike.
                person += "+"
            taken.add(class_key(person))
            names |= dict.fromkeys(ids, person)

    def named(row: Row) -> Row:
        if row.patient_id not in names:
            return row
        return replace(row, person_id=names[row.patient_id], aliases=tuple(sorted(aliases[row.patient_id])))

    errors = [*_shared_pixels(patients), *([] if manifest.literal else _pictures_as_patients(patients, names))]
    return manifest.filled(named).noting(*warnings, *_copy_warnings(linking, common), errors=errors)


def identifying_likenesses(patients: Sequence[Patient]) -> dict[str, str]:
    """Each image's likeness by its hash, except for the pictures that are too common to tell who a patient is."""
    common = {image.key for copies in _near_copies(patients)[1] for image in copies.values()}
    images = (image for patient in patients for image in patient.sources)
    return {image.key: image.likeness for image in images if image.likeness and image.key not in common}


def _most_of_one_person(patients: Sequence[Patient]) -> float:
    """A picture or a name that more patients share than fit in a fold comes from the laboratory."""
    return max(_MOST_SLIDES, len(patients) / FOLDS)


def _signs(manifest: Manifest, patients: Sequence[Patient]) -> Iterator[tuple[str, _Groups]]:
    """Each sign in words, and whom it joins."""
    barcodes = {}
    for patient in patients:
        cells = () if manifest.literal else chain(*patient.columns.values())  # A manifest's columns decide nothing.
        barcodes[patient.id] = _BARCODE.findall(" ".join([patient.id, *cells, *(path.name for path in patient.paths)]))
    yield f"a barcode. {_TO_JOIN} '{_BARCODE.pattern}'", _grouped(patients, barcodes)
    if manifest.literal:
        stated = {name: [row.person_id for row in rows] for name, rows in manifest.bags.items()}
        yield 'the column "person_id"', _grouped(patients, stated)
        return
    headers = headers_of(patients)
    for header in headers:
        if match := _PERSON.fullmatch(plain(header)):
            groups = _grouped(patients, {patient.id: patient.columns.get(header, ()) for patient in patients})
            # With no "id" in its name, it may be a kind of case or of animal, or the tumour stage pT.
            filled = sum(map(len, groups.values()))
            if len(groups) > 2 and (match["id"] or (match["who"] != "pt" and len(groups) > filled / _MOST_SLIDES + 3)):
                yield f'the column "{header}"', groups
    if "personid" not in map(plain, headers):
        yield "their spelling", _grouped(patients, {patient.id: [patient.id] for patient in patients})
        for pattern in (_NAMED_PART, *_ENDINGS):
            groups = _by_stem(patients, pattern)
            if _like_people(groups, _most_of_one_person(patients), named=pattern == _NAMED_PART):
                yield f"ids that look like one person's slides. {_TO_JOIN} '{pattern}'", groups


def _grouped(patients: Sequence[Patient], names: Mapping[str, Iterable[str]]) -> _Groups:
    groups, spellings = defaultdict(list), dict[str, str]()
    for patient in patients:
        given = (name for name in names[patient.id] if not says_missing(name) and name != "-")
        for name in {spellings.setdefault(class_key(name), name) for name in given}:
            groups[name].append(patient)
    return dict(groups)


def _by_stem(patients: Sequence[Patient], pattern: str) -> _Groups:
    matches = {p.id: re.search(pattern, p.id[:200]) for p in patients if not _BARCODE.match(p.id)}
    stems = {name: match[1] for name, match in matches.items() if match}
    known = set(map(class_key, stems.values()))
    whole = {patient.id: patient.id for patient in patients if class_key(patient.id) in known}  # As P7 beside P7b.
    return _grouped(patients, {p.id: [stems.get(p.id, ""), whole.get(p.id, "")] for p in patients})


def _like_people(groups: _Groups, most: float, *, named: bool) -> bool:
    """A person has few slides, one sex and mostly one diagnosis, unlike a year, a site or a batch in front of an id."""
    shared = {stem: group for stem, group in groups.items() if len(group) > 1}
    if not shared or max(map(len, shared.values())) > most:
        return False
    are_sites = all(class_key(patient.site) == class_key(stem) for stem, group in shared.items() for patient in group)
    if are_sites or sum(len(_sexes(group)) > 1 for group in shared.values()) > len(shared) / 4:
        return False
    usual = statistics.median(map(len, shared.values()))
    return usual <= 3 or (len(groups) > FOLDS and (named or (_have_one_label(shared) and usual <= _MOST_SLIDES)))


def _sexes(group: Sequence[Patient]) -> set[str]:
    cells = (cell for p in group for header, cell in p.columns.items() if plain(header) in ("sex", "gender"))
    return {class_key(text)[:1] for cell in cells for text in cell if not says_missing(text)}


def _have_one_label(groups: _Groups) -> bool:
    return sum(len({patient.label for patient in group}) == 1 for group in groups.values()) >= 0.8 * len(groups)


def _pictures_as_patients(patients: Sequence[Patient], people: Mapping[str, str]) -> Iterator[Finding]:
    """The question, where each id is the name of one picture, and those of one diagnosis start alike."""
    photographed = [p for p in patients if p.sources and isinstance(p.sources[0], Picture)]
    pictures = [p for p in photographed if without_suffix(p.id) in p.paths[0].name]
    groups = _by_stem([patient for patient in pictures if len(patient.paths) == 1], _FIRST_NUMBER)
    parted = {stem: group for stem, group in groups.items() if len({people.get(p.id, p.id) for p in group}) > 1}
    if len(parted) > max(len({patient.label for patient in patients}), len(groups) / 4) and _have_one_label(parted):
        examples = listed((patient.id for patient in next(iter(parted.values()))), 3)
        cause = f"Each id is the name of one picture, and those such as {examples} may be one person's"
        fix = f"If they are, give --id-pattern '{_FIRST_NUMBER}'. If not, give each picture a person_id of its own."
        if "personid" not in map(plain, headers_of(patients)):
            yield Finding(Kind.LAYOUT, cause, fix)


def _near_copies(patients: Sequence[Patient]) -> tuple[list[dict[str, Source]], list[dict[str, Source]]]:
    """The pictures that a few patients share, and those that many do, each as every one of those patients has it."""
    owners = defaultdict(list)
    for patient in patients:
        for image in patient.sources:
            owners[image.likeness].append((patient.id, image))
    likenesses = list(owners)
    pairs = [(likenesses[one], likenesses[other]) for one, other in near_copies(likenesses, likenesses)]
    pictures = []
    for alike in connected([*pairs, *([likeness] for likeness in likenesses if likeness)]):
        copies = dict(owner for likeness in sorted(alike) for owner in owners[likeness])
        if len({image.key for image in copies.values()}) > 1:  # The very same pixels are an error.
            pictures.append(dict(sorted(copies.items())))
    pictures.sort(key=list)
    most = _most_of_one_person(patients)
    return [each for each in pictures if len(each) <= most], [each for each in pictures if len(each) > most]


def _copy_warnings(linking: list[dict[str, Source]], common: list[dict[str, Source]]) -> Iterator[Finding]:
    if linking:
        cause = (
            "Near-copies (recompressed, resized, turned, flipped or extracted again) are under different patients, "
            "who may be one person and are kept on the same side and in the same fold"
        )
        examples = [listed(_whose(copies), 4) for copies in linking]
        yield Finding(Kind.NEAR_COPIES, cause, "Remove each copy, or give one person one id.", examples=examples)
    if common:
        cause = "Many patients have nearly the same picture, as with an empty field or a calibration slide"
        fix = "They are treated as different people. Remove those files."
        yield Finding(Kind.COMMON_PICTURE, cause, fix, examples=[listed(_whose(copies), 4) for copies in common])


def _whose(copies: Mapping[str, Source]) -> list[str]:
    return [f'{source.path} (patient "{name}")' for name, source in copies.items()]


def _shared_pixels(patients: Sequence[Patient]) -> Iterator[Finding]:
    owners: dict[str, dict[str, Source]] = defaultdict(dict)
    for patient in patients:
        for source in patient.identifying_sources:
            owners[source.key].setdefault(patient.id, source)
    for copies in (copies for copies in owners.values() if len(copies) > 1):
        fix = "Keep the file with its own patient, or give one person one id."
        cause = "The same pixels or features are under more than one patient"
        yield Finding(Kind.UNUSABLE, cause, fix, paths=_whose(copies))
