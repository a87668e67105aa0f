import os

import pytest

from raamil import InputError
from raamil.outputs import PICTURE, PREDICTIONS, REGIONS_TABLE, Writer

OWN = b'patient_id,label,prediction,p_A,"p_B, or ""C""",agreement,images,trained_on,status,calibrated_A\r\n'


def test_only_an_empty_file_or_raamils_own_is_replaced_and_it_keeps_its_mode(tmp_path):
    path = tmp_path / "out.csv"
    for before in (b"", OWN):
        path.write_bytes(before)
        path.chmod(0o604)
        Writer().file("--out", path, PREDICTIONS, OWN + b"new")
        assert (path.read_bytes(), path.stat().st_mode & 0o777) == (OWN + b"new", 0o604)
    for theirs in (b"patient_id,label\r\n", OWN.replace(b"\r\n", b",my notes\r\n")):
        path.write_bytes(theirs)
        with pytest.raises(InputError, match=r"--out .*out\.csv exists"):
            Writer().file("--out", path, PREDICTIONS, OWN)
        assert path.read_bytes() == theirs


def test_a_link_is_written_through_and_a_pipe_is_not_replaced(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "real.csv")
    Writer().file("--out", tmp_path / "link", PREDICTIONS, OWN)
    assert ((tmp_path / "link").is_symlink(), (tmp_path / "real.csv").read_bytes()) == (True, OWN)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="pipe exists"):
        Writer().file("--out", tmp_path / "pipe", PREDICTIONS, OWN)


def test_a_folder_is_replaced_whole_or_not_at_all(tmp_path):
    kinds, table = (PICTURE, REGIONS_TABLE), b"region,image,left,top,right,bottom,attention\r\n"
    Writer().files("--maps", tmp_path / "maps", {"monday.csv": table}, kinds)

    def fail(draft):
        draft.mkdir()
        (draft / "half.csv").write_bytes(table)
        raise OSError("the disk is full")

    with pytest.raises(OSError, match="full"):
        Writer().folder("--maps", tmp_path / "maps", fail, kinds)
    assert [path.name for path in tmp_path.rglob("*")] == ["maps", "monday.csv"]
    Writer().files("--maps", tmp_path / "maps", {"friday.csv": table}, kinds)
    assert [path.name for path in tmp_path.rglob("*")] == ["maps", "friday.csv"]


def test_the_current_folder_stays_itself_and_a_killed_draft_in_it_is_cleared(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".raamil-unfinished").mkdir()
    Writer().files("--out", tmp_path, {"whole": b"1"})
    assert os.listdir() == ["whole"]  # noqa: PTH208  (of the process's own folder, and not of the path)
