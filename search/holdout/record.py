"""The rules that keep "evaluated once" true, and the record that they rest on.

The record covers one tracking store. It knows a patient only by their marks, the hashes of their
images' pixels: one image in common makes two entries the same person. Beside each mark it keeps the image's
likeness, by which a near-copy leads back to that mark. Entries in format 1 have no likenesses.
"""

import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime

from raamil.cohort.patients import Cohort, Patient
from raamil.cohort.same_person import telling_likenesses
from raamil.cohort.split import Places
from raamil.errors import InputError, listed
from raamil.images.likeness import near_copies
from search.command_text import command
from search.holdout.append_log import Entry, append_entry, read_entries
from search.stores.tracking import Tracker
from search.study.plan import Marks, Plan

SMOKE_TEST_TRIALS = 10


@dataclass(frozen=True)
class RecordedSplit:
    study: str
    study_id: str
    seed: int
    folds: dict[str, int | None]
    """Each mark's fold, with ``None`` for the hold-out."""

    def holds_out(self, marks: Marks) -> bool:
        return any(self.folds.get(mark, 0) is None for mark in marks)

    def trains_on(self, marks: Marks) -> bool:
        return any(self.folds.get(mark) is not None for mark in marks)


@dataclass(frozen=True)
class Look:
    id: str
    number: int
    level: str
    """``holdout`` or ``external``."""
    study: str
    study_id: str
    version: int
    trial: int
    date: str
    marks: list[str]
    scored_before: list[bool]
    """For each patient in turn, as things stood when the look was claimed."""
    trained_before: list[bool]
    """Likewise: whether another study had trained on them."""
    figures: dict[str, float] = field(default_factory=dict)
    """Empty until the look is finished."""


class Record:
    """What had been split and scored when this was read."""

    def __init__(self, entries: Sequence[Entry] = ()) -> None:
        self.splits = [RecordedSplit(**entry["split"]) for entry in entries if "split" in entry]
        figures = {entry["finished"]: entry["figures"] for entry in entries if "finished" in entry}
        claims = [entry["look"] for entry in entries if "look" in entry]
        self.looks = [Look(**claim | {"figures": figures.get(claim["id"], {})}) for claim in claims]
        self._scored = {mark for look in self.looks for mark in look.marks}
        self._likenesses = {mark: text for entry in entries for mark, text in entry.get("likenesses", {}).items()}

    @classmethod
    def read(cls, tracker: Tracker) -> "Record":
        return cls(read_entries(tracker))

    def recognised(self, cohort: Cohort) -> Cohort:
        """The cohort, with each patient's marks joined by the recorded marks of the same pictures.

        Those are the marks of near-copies, and of the same file as an earlier release decoded it.
        """
        known = self._scored.union(*(split.folds for split in self.splits))
        if not known:
            return cohort
        asked = telling_likenesses(cohort.patients)
        asked_keys, recorded_keys = list(asked), list(self._likenesses)
        copies_of = defaultdict(set)
        for one, other in near_copies(list(asked.values()), list(self._likenesses.values())):
            copies_of[asked_keys[one]].add(recorded_keys[other])

        patients = []
        for patient in cohort.patients:
            marks = set(patient.own_marks)
            for image in patient.telling_images:
                marks |= copies_of[image.key] | (known & {image.former_key})
            patients.append(replace(patient, recorded_marks=tuple(sorted(marks))))
        return replace(cohort, patients=tuple(patients))

    def unrecorded(self, likenesses: dict[str, str]) -> dict[str, str]:
        return {mark: likeness for mark, likeness in likenesses.items() if mark not in self._likenesses}

    def remembered(self, patients: Iterable[Patient], seed: int) -> Places:
        """Where known patients were first placed under this seed."""
        first: dict[str, int | None] = {}
        for split in reversed(self.splits):
            first |= split.folds if split.seed == seed else {}
        places = {}
        for patient in patients:
            if known := [first[mark] for mark in patient.marks if mark in first]:
                # Two records may turn out to be one person. If either was trained on, they cannot be held out.
                places[patient.id] = min((fold for fold in known if fold is not None), default=None)
        return places

    def studies_of(self, patients: Iterable[Marks]) -> list[RecordedSplit]:
        """The studies that have any of these patients, oldest first."""
        marks = _flat(patients)
        return list({split.study_id: split for split in self.splits if marks & split.folds.keys()}.values())

    def scored(self, marks: Marks) -> bool:
        return not self._scored.isdisjoint(marks)

    def looks_around(self, plan: Plan, others: Iterable[Marks] = ()) -> list[Look]:
        """The looks that share one numbering: this study's, and any at its patients or at ``others``."""
        marks = _flat([*(member.marks for member in plan.members), *others])
        return [look for look in self.looks if look.study_id == plan.id or not marks.isdisjoint(look.marks)]

    def unfinished(self, plan: Plan, level: str, patients: Iterable[Marks]) -> Look | None:
        wanted = (plan.id, level, sorted(_flat(patients)))
        claimed = (look for look in self.looks if (look.study_id, look.level, look.marks) == wanted)
        return next((look for look in claimed if not look.figures), None)

    def why_closed(self, plan: Plan, *, trials: int, no_holdout: bool) -> str | None:
        """Why a finished ``run`` must leave the hold-out alone, or ``None`` if it is to open it."""
        if no_holdout:
            return "--no-holdout was given to this study"
        if self.unfinished(plan, "holdout", plan.holdout_marks):
            return None
        if not plan.synthetic and trials < SMOKE_TEST_TRIALS:
            return f"a study of fewer than {SMOKE_TEST_TRIALS} trials is taken for a smoke test"
        if any(self.scored(member.marks) for member in plan.members):
            return "some of these patients were scored before"
        return None

    def closed_in(self, marks: Marks, study_id: str) -> str | None:
        """The study whose closed hold-out would be seen, if a model of ``study_id`` predicted for this patient."""
        if any(split.study_id == study_id and split.trains_on(marks) for split in self.splits):
            return None
        opened = {look.study_id for look in self.looks if look.level == "holdout"}
        for split in reversed(self.splits):
            closed = split.holds_out(marks) and split.study_id not in opened
            if closed and (split.study_id == study_id or not self.scored(marks)):
                return split.study
        return None


class AlreadyScored(InputError):
    """The look would be a repeat, and was not asked for as one."""


def record_split(tracker: Tracker, patients: Sequence[Patient], draw: Callable[[Record], Plan]) -> Plan:
    """Draw a study's split and record it in one step, so that two studies cannot place one patient differently."""
    drawn = []
    likenesses = telling_likenesses(patients)

    def decide(entries: list[Entry]) -> Entry:
        record = Record(entries)
        plan = draw(record)
        drawn.append(plan)
        # Where a table has put near-copies on both sides, the picture counts as trained on.
        folds = {mark: member.fold for member in (*plan.holdout, *plan.development) for mark in member.marks}
        split = RecordedSplit(plan.name, plan.id, plan.split_seed, folds)
        return {"split": asdict(split), "likenesses": record.unrecorded(likenesses)}

    append_entry(tracker, decide)
    return drawn[-1]


def refuse_repeat(record: Record, patients: Sequence[Marks]) -> None:
    if count := sum(map(record.scored, patients)):
        marks = _flat(patients)
        earlier = [look for look in record.looks if not marks.isdisjoint(look.marks)]
        where = listed(f'look {look.number} of "{look.study}" (version {look.version})' for look in earlier)
        raise AlreadyScored(
            f"{count} of these {len(patients)} patients were scored before, in {where}. {command('report')} shows "
            "those figures. To score them again, as a further numbered look, add --again."
        )


def claim_look(
    tracker: Tracker, plan: Plan, level: str, scored: Sequence[Patient], *, version: int, trial: int, again: bool
) -> Look:
    """Write the look into the record. Nothing may be scored before this returns."""
    claims = []
    patients = [patient.marks for patient in scored]
    # A hold-out's likenesses came with its split, where the whole cohort showed which pictures are common.
    likenesses = telling_likenesses(scored) if level == "external" else {}

    def decide(entries: list[Entry]) -> Entry:
        record = Record(entries)
        if not again:
            refuse_repeat(record, patients)
        others = [split for split in record.splits if split.study_id != plan.id]
        look = Look(
            id=uuid.uuid4().hex,
            number=1 + max((look.number for look in record.looks_around(plan, patients)), default=0),
            level=level,
            study=plan.name,
            study_id=plan.id,
            version=version,
            trial=trial,
            date=datetime.now(UTC).date().isoformat(),
            marks=sorted(_flat(patients)),
            scored_before=[record.scored(marks) for marks in patients],
            trained_before=[any(split.trains_on(marks) for split in others) for marks in patients],
        )
        claims.append(look)
        return {"look": asdict(look), "likenesses": record.unrecorded(likenesses)}

    append_entry(tracker, decide)
    return claims[-1]


def finish_look(tracker: Tracker, look: Look) -> None:
    """Record the headline figures, where deleting a run cannot take them.

    This comes after the look's report, so that a command stopped before then finishes this look
    and takes no other.
    """
    append_entry(tracker, lambda _: {"finished": look.id, "figures": look.figures})


def _flat(patients: Iterable[Marks]) -> set[str]:
    return {mark for marks in patients for mark in marks}
