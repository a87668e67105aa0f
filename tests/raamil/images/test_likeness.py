import io

import numpy as np
import pytest
from PIL import Image, ImageDraw

from raamil.images.decoding import read_image
from raamil.images.likeness import likeness_of, near_copies
from raamil.sources.kinds import inspect_file
from tests.cohorts import picture, save


def field(seed):
    return picture(seed).resize((200, 150), Image.Resampling.BICUBIC)


KNOWN = [likeness_of(field(seed)) for seed in range(30)]


@pytest.mark.parametrize("turn", [None, *Image.Transpose])
@pytest.mark.parametrize("size", [(100, 75), (800, 600)])
def test_a_resized_recompressed_copy_matches_its_original_alone_in_any_orientation(turn, size):
    copy = field(7).resize(size)
    content = io.BytesIO()
    (copy if turn is None else copy.transpose(turn)).save(content, "JPEG", quality=70)
    assert near_copies([likeness_of(field(99)), likeness_of(read_image(content))], KNOWN) == [(1, 7)]


def test_fields_that_share_an_eyepiece_rim_and_a_scale_bar_do_not_match():
    rim = Image.new("L", (200, 150), 255)
    pen = ImageDraw.Draw(rim)
    pen.ellipse((25, 0, 175, 150), fill=0)
    pen.rectangle((80, 120, 120, 125), fill=255)
    likenesses = [likeness_of(Image.composite(Image.new("RGB", rim.size), field(seed), rim)) for seed in range(30)]
    assert sorted(near_copies(likenesses, likenesses)) == [(index, index) for index in range(30)]


def test_an_image_with_no_detail_has_no_likeness_and_matches_nothing(tmp_path):
    shaded = Image.linear_gradient("L").point(lambda value: 220 + value // 16)
    assert inspect_file(save(shaded, tmp_path / "shaded.png")).likeness == ""
    assert inspect_file(save(Image.new("RGB", (9, 9)), tmp_path / "blank.png")).likeness == ""
    assert near_copies(["", KNOWN[1]], ["", *KNOWN]) == [(1, 2)]
    assert near_copies([""], [""]) == []


def test_a_likeness_never_changes_since_the_hold_out_record_keeps_it():
    values = np.random.RandomState(0).randint(0, 256, (60, 80, 3)).astype(np.uint8)
    assert likeness_of(Image.fromarray(values)) == (
        "9cb24033af6f11bfb59edf84a882efa02f0d84d340842565f544a4eec97c43754be0280c8c673d7b2ab5d0a045a0"
    )
