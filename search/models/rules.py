"""A model version's rules for deciding, as the registry keeps them beside it, so that no report has to load it."""

from dataclasses import asdict, dataclass

from raamil import formats
from raamil.stats.calibration import Calibration
from raamil.stats.operating_point import OperatingPoint, Target
from search.study.choices import DecisionOptions


@dataclass(frozen=True)
class VersionRules:
    """A version of raamil 0.1 has the defaults."""

    calibration: Calibration | None = None
    operating_point: OperatingPoint | None = None
    class_order: tuple[str, ...] = ()
    chosen_afterwards: bool = False
    """Whether the hold-out had been opened when the version was registered."""
    read_whole: str = ""
    """Under ``--max-tiles``, the trial's artifact with the out-of-fold predictions that the rules were fitted on."""

    @property
    def target(self) -> Target | None:
        return self.operating_point.target if self.operating_point else None

    def serve(self, choices: DecisionOptions) -> bool:
        return (self.target, self.class_order) == (choices.target, choices.class_order)

    def to_json(self) -> str:
        return formats.dumps("version rules", asdict(self), ensure_ascii=False)

    @classmethod
    def from_json(cls, text: str) -> "VersionRules":
        stored = formats.loads("version rules", text, "The model version's rules")
        point = stored["operating_point"] and OperatingPoint.from_dict(stored["operating_point"])
        calibration = Calibration.from_dict(stored["calibration"])
        return cls(calibration, point, tuple(stored["class_order"]), stored["chosen_afterwards"], stored["read_whole"])
