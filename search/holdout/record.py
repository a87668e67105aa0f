"""The rules that keep "evaluated once" true, and the record that they rest on.

The record covers one tracking store. It knows a patient only by the hashes of their files' content: one file in
common makes two entries the same person. Beside each hash it keeps the file's likeness, by which a near-copy leads
back to that hash.
"""

import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime

from raamil.cohort.manifest import Cohort
from raamil.cohort.patients import Patient
from raamil.cohort.people import identifying_likenesses
from raamil.errors import InputError, listed
from raamil.images.likeness import near_copies
from raamil.parallel import in_threads
from raamil.sources.former import DECODERS, former_keys
from raamil.split import Earlier
from search.command_text import command
from search.holdout.append_log import Entry, append_entry, read_entries
from search.stores.locations import Location
from search.stores.tracking import Tracker
from search.study.plan import Hashes, Plan
from search.study.stored import SMOKE_TEST_TRIALS, LatestRequest


@dataclass(frozen=True)
class RecordedSplit:
    study: str
    study_id: str
    seed: int
    folds: dict[str, int | None]
    """Each hash's fold, with ``None`` for the hold-out."""
    stated: list[str]
    """The hashes of the patients whose side a user gave."""

    def holds_out(self, hashes: Hashes) -> bool:
        return any(self.folds.get(key, 0) is None for key in hashes)

    def trains_on(self, hashes: Hashes) -> bool:
        return any(self.folds.get(key) is not None for key in hashes)


@dataclass(frozen=True)
class Look:
    id: str
    number: int
    level: str
    """``holdout``, ``external`` or ``crossval``. The last has no version or trial."""
    study: str
    study_id: str
    version: int
    trial: int
    date: str
    hashes: list[str]
    scored_before: list[bool]
    """For each patient in turn, as things stood when the look was claimed."""
    trained_before: list[bool]
    """Likewise: whether another study had trained on them."""
    figures: dict[str, float] = field(default_factory=dict)
    """Empty until the look is finished."""


class Record:
    """What had been split and scored when this was read."""

    def __init__(self, entries: Sequence[Entry] = (), tracker: Tracker | None = None) -> None:
        self.tracker = tracker
        self.splits = [RecordedSplit(**entry["split"]) for entry in entries if "split" in entry]
        figures = {entry["finished"]: entry["figures"] for entry in entries if "finished" in entry}
        claims = [entry["look"] for entry in entries if "look" in entry]
        self.looks = [Look(**claim | {"figures": figures.get(claim["id"], {})}) for claim in claims]
        self._scored = {key for look in self.looks for key in look.hashes}
        self._likenesses = {key: text for entry in entries for key, text in entry["likenesses"].items()}
        with_hashes = (entry for entry in entries if "finished" not in entry)
        self._has_former_hashes = any(entry.get("decoders") != DECODERS for entry in with_hashes)

    @classmethod
    def read(cls, tracker: Tracker) -> "Record":
        return cls(read_entries(tracker), tracker)

    @classmethod
    def at(cls, location: Location) -> "Record":
        """It is empty where there is no store, and creates none."""
        return cls.read(Tracker(location)) if location.has_store else cls()

    def recognised(self, cohort: Cohort) -> Cohort:
        """The cohort, with each patient's hashes joined by the recorded hashes of the same pictures.

        Those are the hashes of near-copies, and of the same file as an earlier release decoded it.
        """
        known = self._scored.union(*(split.folds for split in self.splits))
        if not known:
            return cohort
        asked = identifying_likenesses(cohort.patients)
        asked_keys, recorded_keys = list(asked), list(self._likenesses)
        copies_of = defaultdict(set)
        for one, other in near_copies(list(asked.values()), list(self._likenesses.values())):
            copies_of[asked_keys[one]].add(recorded_keys[other])
        if self._has_former_hashes:
            sources = [source for patient in cohort.patients for source in patient.identifying_sources]
            for source, keys in zip(sources, in_threads(former_keys, sources), strict=True):
                copies_of[source.key] |= known & keys

        patients = []
        for patient in cohort.patients:
            hashes = set(patient.file_hashes)
            for image in patient.identifying_sources:
                hashes |= copies_of[image.key]
            patients.append(replace(patient, recorded_hashes=tuple(sorted(hashes))))
        return replace(cohort, patients=tuple(patients))

    def unrecorded(self, likenesses: dict[str, str]) -> dict[str, str]:
        return {key: likeness for key, likeness in likenesses.items() if key not in self._likenesses}

    def earlier(self, patients: Sequence[Patient], seed: int, *, ignore_stated: bool = False) -> Earlier:
        """Where known patients were last placed: by a user under any seed, and by raamil under this one."""
        drawn: dict[str, int | None] = {}
        stated: dict[str, int | None] = {}
        for split in self.splits:
            if split.seed == seed and not (ignore_stated and split.stated):
                drawn |= split.folds
            stated |= {key: split.folds[key] for key in split.stated}
        for split in self.splits:  # A user's hold-out stays one for as long as it is closed.
            if not self._opened(split):
                stated |= {key: None for key in split.stated if split.folds[key] is None}
        # Two records may turn out to be one person. Of raamil's own, one that was trained on cannot be held out.
        by_raamil = {name: folds[0] for name, folds in _known(patients, drawn).items()}
        by_user = {name: folds[-1] for name, folds in _known(patients, stated).items()}
        return Earlier(by_raamil, {} if ignore_stated else by_user)

    def _opened(self, split: RecordedSplit) -> bool:
        return any(look.study_id == split.study_id and look.level == "holdout" for look in self.looks)

    def studies_of(self, patients: Iterable[Hashes]) -> list[RecordedSplit]:
        """The studies that have any of these patients, oldest first."""
        hashes = _flat(patients)
        return list({split.study_id: split for split in self.splits if hashes & split.folds.keys()}.values())

    def knows(self, hashes: Hashes) -> bool:
        return self.scored(hashes) or bool(self.studies_of([hashes]))

    def scored(self, hashes: Hashes) -> bool:
        return not self._scored.isdisjoint(hashes)

    def looks_around(self, plan: Plan, others: Iterable[Hashes] = ()) -> list[Look]:
        """The looks that share one numbering: this study's, and any at its patients or at ``others``."""
        hashes = _flat([*(enrolled.hashes for enrolled in plan.patients), *others])
        return [look for look in self.looks if look.study_id == plan.id or not hashes.isdisjoint(look.hashes)]

    def unfinished(self, plan: Plan, level: str, patients: Iterable[Hashes]) -> Look | None:
        wanted = (plan.id, level, sorted(_flat(patients)))
        claimed = (look for look in self.looks if (look.study_id, look.level, look.hashes) == wanted)
        return next((look for look in claimed if not look.figures), None)

    def why_closed(self, plan: Plan, request: LatestRequest) -> str | None:
        """Why a finished ``run`` must leave the hold-out alone, or ``None`` if it is to open it."""
        if request.no_holdout:
            return "--no-holdout was given to this study"
        if self.unfinished(plan, "holdout", plan.holdout_hashes):
            return None
        is_demo = plan.synthetic and request.reading is None
        if not is_demo and request.is_smoke_test:
            return f"a study of fewer than {SMOKE_TEST_TRIALS} trials is taken for a smoke test"
        if request.from_smoke_test and not is_demo:
            return "it inherits settings from a smoke test. If they are meant, type them in the command"
        if any(self.scored(enrolled.hashes) for enrolled in plan.patients):
            return "some of these patients were scored before"
        return None

    def closed_in(self, hashes: Hashes, study_id: str) -> str | None:
        """The study whose closed hold-out would be seen, if a model of ``study_id`` predicted for this patient."""
        if any(split.study_id == study_id and split.trains_on(hashes) for split in self.splits):
            return None
        for split in reversed(self.splits):
            closed = split.holds_out(hashes) and not self._opened(split)
            if closed and (split.study_id == study_id or not self.scored(hashes)):
                return split.study
        return None


class AlreadyScored(InputError):
    """The look would be a repeat, and was not asked for as one."""


def record_split(
    tracker: Tracker, patients: Sequence[Patient], draw: Callable[[Record], tuple[Plan, Collection[str]]]
) -> Plan:
    """Draw a study's split and record it in one step, so that two studies cannot place one patient differently.

    ``draw`` gives the plan, and the ids of the patients whose side a user gave.
    """
    drawn = []
    likenesses = identifying_likenesses(patients)

    def decide(entries: list[Entry]) -> Entry:
        record = Record(entries, tracker)
        plan, stated = draw(record)
        drawn.append(plan)
        folds = {key: enrolled.fold for enrolled in (*plan.holdout, *plan.development) for key in enrolled.hashes}
        given = sorted(_flat(enrolled.hashes for enrolled in plan.patients if enrolled.id in stated))
        split = RecordedSplit(plan.name, plan.id, plan.options.split_seed, folds, given)
        return {"split": asdict(split), "likenesses": record.unrecorded(likenesses), "decoders": DECODERS}

    append_entry(tracker, decide)
    return drawn[-1]


def refuse_repeat(record: Record, patients: Sequence[Hashes]) -> None:
    if count := sum(map(record.scored, patients)):
        hashes = _flat(patients)
        earlier = [look for look in record.looks if not hashes.isdisjoint(look.hashes)]
        where = listed(f'look {look.number} of "{look.study}" ({_model_of(look)})' for look in earlier)
        raise AlreadyScored(
            f"{count} of these {len(patients)} patients were scored before, in {where}. {command('report')} shows "
            "those figures. To score them again, as a further numbered look, add --again."
        )


def claim_look(
    tracker: Tracker, plan: Plan, level: str, scored: Sequence[Patient], *, version: int, trial: int, again: bool
) -> Look:
    """Write the look into the record. Nothing may be scored before this returns."""
    patients = [patient.hashes for patient in scored]
    # A hold-out's likenesses came with its split, where the whole cohort showed which pictures are common.
    likenesses = identifying_likenesses(scored) if level != "holdout" else {}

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
            hashes=sorted(_flat(patients)),
            scored_before=[record.scored(hashes) for hashes in patients],
            trained_before=[any(split.trains_on(hashes) for split in others) for hashes in patients],
        )
        return {"look": asdict(look), "likenesses": record.unrecorded(likenesses), "decoders": DECODERS}

    return Look(**append_entry(tracker, decide)["look"])


def finish_look(tracker: Tracker, look: Look) -> None:
    """Record the headline figures, where deleting a run cannot take them.

    This comes after the look's report, so that a command stopped before then finishes this look
    and takes no other.
    """
    append_entry(tracker, lambda _: {"finished": look.id, "figures": look.figures, "likenesses": {}})


def _model_of(look: Look) -> str:
    return f"version {look.version}" if look.version else "a cross-validation"


def _known(patients: Sequence[Patient], folds: dict[str, int | None]) -> dict[str, list[int | None]]:
    """Each known patient's recorded folds in order, with the hold-out last."""
    found = {patient.id: [folds[key] for key in patient.hashes if key in folds] for patient in patients}
    return {name: sorted(folds, key=lambda fold: (fold is None, fold or 0)) for name, folds in found.items() if folds}


def _flat(patients: Iterable[Hashes]) -> set[str]:
    return {key for hashes in patients for key in hashes}
