"""Slides that would be read at a false scale. Stain, glass, size and scanning power may differ freely."""

import statistics
from collections.abc import Iterator
from dataclasses import replace

from raamil.cohort.findings import Finding
from raamil.cohort.patients import Cohort, Patient
from raamil.images.slides import MPP_AT_1X
from raamil.sources.whole_slide import WholeSlide

_TENFOLD = 8.5
"""Scanners of one power differ a little, so a misplaced decimal point is not exactly ten times off."""
_ONE_POWER = 1.5


def with_unlike_slides(cohort: Cohort) -> Cohort:
    slides = [slide for patient in cohort.patients for slide in _slides(patient)]
    if not slides:
        return cohort
    usual = statistics.median_high(slide.mpp or 0 for slide in slides)
    unscaled_powers = {slide.power for slide in slides if not slide.states_mpp}

    def problems(patient: Patient) -> Iterator[Finding]:
        for slide in _slides(patient):
            start, mpp = f'Patient "{patient.id}": {slide.path}', slide.mpp or usual
            fits_its_power = slide.power is not None and _ratio(mpp, MPP_AT_1X / slide.power) < _ONE_POWER
            if fits_its_power:
                continue
            if slide.power and not slide.states_mpp and len(unscaled_powers) > 1:
                cause = f"{start} was scanned at {slide.power:g}x, which --slide-mpp {mpp:g} does not fit"
                fix = (
                    "One pixel size cannot stand for scans of two powers. Leave --slide-mpp out, and each is read by "
                    "its magnification. Export any that states none again with its pixel size, as QuPath can."
                )
                yield Finding("two powers", cause, fix)
            elif _ratio(mpp, usual) > _TENFOLD:
                cause = f"{start} has {mpp:.4g} microns a pixel, and the cohort's usual slide {usual:.4g}"
                fix = "One of the two is likely wrong. Export that slide again with its true pixel size, as QuPath can."
                yield Finding("other pixel size", cause, fix)

    patients = (replace(patient, problems=(*patient.problems, *problems(patient))) for patient in cohort.patients)
    return replace(cohort, patients=tuple(patients))


def _slides(patient: Patient) -> list[WholeSlide]:
    return [source for source in patient.sources if isinstance(source, WholeSlide)]


def _ratio(one: float, other: float) -> float:
    return max(one / other, other / one)
