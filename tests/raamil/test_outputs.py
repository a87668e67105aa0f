import os
import shutil
from pathlib import Path

import pytest

from raamil import InputError
from raamil.outputs import Writer

TABLE = b"patient_id,label,prediction\r\nP1,,HSIL\r\n"
MODEL = {"MLmodel": b"flavors", "code/model.py": b"", "weights": b"123"}


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("RAAMIL_CACHE", str(tmp_path_factory.mktemp("cache")))


def held(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def interrupt_moving(folder, monkeypatch):
    """Leave ``folder`` with one entry of ``MODEL``, and the others in its draft."""
    rename = Path.rename

    def rename_once(path, target):
        rename(path, target)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", rename_once)
        with pytest.raises(KeyboardInterrupt):
            Writer().files("--out", folder, MODEL)


def test_an_empty_file_is_replaced(tmp_path):
    (tmp_path / "out.csv").touch()
    Writer().file("--out", tmp_path / "out.csv", TABLE)
    assert held(tmp_path) == {"out.csv": TABLE}


def test_an_unchanged_output_is_replaced_in_its_mode(tmp_path):
    path = tmp_path / "out.csv"
    Writer().file("--out", path, TABLE)
    path.chmod(0o604)
    Writer().file("--out", path, b"new")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o604)


def test_a_changed_output_is_kept_even_at_the_same_size_and_date(tmp_path):
    path = tmp_path / "out.csv"
    Writer().file("--out", path, TABLE)
    before = path.stat()
    path.write_bytes(TABLE.replace(b"HSIL", b"NILM"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(InputError, match=r"--out .*out\.csv exists.*changed"):
        Writer().file("--out", path, TABLE)
    assert b"NILM" in path.read_bytes()


def test_an_earlier_releases_output_is_refused_with_the_fix(tmp_path):
    (tmp_path / "out.csv").write_bytes(TABLE)
    with pytest.raises(InputError, match=r"earlier release.*move or delete it"):
        Writer().check_file("--out", tmp_path / "out.csv")


def test_an_output_that_was_saved_under_another_name_is_kept(tmp_path):
    Writer().file("--out", tmp_path / "out.csv", TABLE)
    with pytest.raises(InputError, match=r"monday\.csv exists"):
        Writer().check_file("--out", (tmp_path / "out.csv").rename(tmp_path / "monday.csv"))


def test_a_moved_workspace_knows_its_outputs_under_another_cache(tmp_path, monkeypatch):
    Writer(workspace=tmp_path / "old").file("--out", tmp_path / "old/report.html", b"first")
    moved = shutil.move(tmp_path / "old", tmp_path / "new")
    monkeypatch.setenv("RAAMIL_CACHE", str(tmp_path / "cache"))
    Writer(workspace=moved).file("--out", moved / "report.html", b"second")
    assert (moved / "report.html").read_bytes() == b"second"


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "real.csv")
    Writer().file("--out", tmp_path / "link", TABLE)
    assert ((tmp_path / "link").is_symlink(), (tmp_path / "real.csv").read_bytes()) == (True, TABLE)


def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="pipe exists"):
        Writer().file("--out", tmp_path / "pipe", TABLE)


def test_a_folder_is_replaced_whole_or_not_at_all(tmp_path):
    Writer().files("--maps", tmp_path / "maps", {"monday.csv": TABLE}, replace=True)

    def fail(draft):
        draft.mkdir()
        (draft / "half.csv").write_bytes(TABLE)
        raise OSError("the disk is full")

    with pytest.raises(OSError, match="full"):
        Writer().folder("--maps", tmp_path / "maps", fail, replace=True)
    assert [path.name for path in tmp_path.rglob("*")] == ["maps", "monday.csv"]
    Writer().files("--maps", tmp_path / "maps", {"friday.csv": TABLE}, replace=True)
    assert [path.name for path in tmp_path.rglob("*")] == ["maps", "friday.csv"]


@pytest.mark.parametrize(("name", "content"), [("weights", b"124"), ("code/notes.txt", b"mine"), ("seen", b"")])
def test_a_folder_with_a_changed_or_added_file_is_kept(tmp_path, name, content):
    Writer().files("--maps", tmp_path, MODEL, replace=True)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name.partition("/")[0]):
        Writer().files("--maps", tmp_path, {}, replace=True)
    assert held(tmp_path) == MODEL | {name: content}


def test_a_file_that_arrives_during_the_work_is_kept(tmp_path):
    def fill(draft):
        draft.mkdir()
        (draft / "README.md").write_bytes(b"raamil's")
        (tmp_path / "README.md").write_bytes(b"mine")

    with pytest.raises(InputError, match=r"README\.md"):
        Writer().folder("--out", tmp_path, fill)
    assert held(tmp_path) == {"README.md": b"mine"}


def test_a_finished_export_is_not_replaced(tmp_path):
    Writer().files("--out", tmp_path, MODEL)
    with pytest.raises(InputError, match="not an empty folder"):
        Writer().check_folder("--out", tmp_path)
    with pytest.raises(InputError, match="MLmodel exists"):
        Writer().check_file("--out", tmp_path / "MLmodel")


def test_an_unfinished_folder_is_finished_by_the_next_write(tmp_path, monkeypatch):
    interrupt_moving(tmp_path, monkeypatch)
    Writer().files("--out", tmp_path, {"whole": b"1"})
    assert held(tmp_path) == {"whole": b"1"}


def test_the_current_folder_stays_itself(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Writer().files("--out", tmp_path, {"whole": b"1"})
    assert Path("whole").read_bytes() == b"1"
