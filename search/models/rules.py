"""A model version's rules for deciding, as the registry keeps them beside it, so that no report has to load it."""

from dataclasses import dataclass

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
