import numpy as np
import pytest
import tifffile
from PIL import ImageOps

from raamil.cohort.audit import audit
from raamil.cohort.patients import Reading
from raamil.cohort.people import identifying_likenesses
from raamil.images.pixels import pixel_key
from raamil.sources.former import DECODERS
from search.holdout.record import Record
from tests.cohorts import add_patients, picture, save


def split_entry(folds):
    return {"split": {"study": "a", "study_id": "a", "seed": 0, "folds": folds, "stated": []}, "likenesses": {}}


def places(entry, folder):
    record = Record([entry])
    return record.earlier(record.recognised(audit(Reading(folder))).patients, 0).drawn


def test_a_near_copy_is_known_by_an_entry_with_likenesses_and_not_by_one_without(tmp_path):
    (patient,) = audit(Reading(add_patients(tmp_path / "then", [0]))).patients
    entry = split_entry(dict.fromkeys(patient.hashes))
    now = add_patients(tmp_path / "now", [1, 2])
    save(ImageOps.mirror(picture([0, 1])), now / "images/pat002/copy.jpg", quality=90)
    assert places(entry | {"likenesses": identifying_likenesses([patient])}, now) == {"pat002": None}
    assert places(entry, now) == {}
    assert places(entry, tmp_path / "then") == {"pat000": None}


@pytest.mark.parametrize(("written_by", "found"), [({}, {"pat001": 3}), ({"decoders": DECODERS}, {})])
def test_pixels_that_the_first_release_misread_are_sought_only_in_an_earlier_record(tmp_path, written_by, found):
    values = np.asarray(picture(5)).astype(np.uint16) << 4
    path = add_patients(tmp_path, [1, 2]) / "images/pat001/camera.tif"
    tifffile.imwrite(path, values, photometric="rgb", extratags=[(281, "H", 1, 4095, True)])
    too_dark = picture(5).point(lambda value: value >> 4)
    assert places(split_entry({pixel_key(too_dark): 3}) | written_by, tmp_path) == found


def test_a_picture_that_everyone_had_makes_no_stranger_known(tmp_path):
    then, now = add_patients(tmp_path / "then", range(12)), add_patients(tmp_path / "now", [50])
    for number, folder in enumerate([*then.glob("images/*"), now / "images/pat050"]):
        save(picture(1000), folder / "calibration.jpg", quality=85 + number)
    patients = audit(Reading(then)).patients
    entry = split_entry({key: 0 for patient in patients for key in patient.hashes})
    assert places(entry | {"likenesses": identifying_likenesses(patients)}, now) == {}
