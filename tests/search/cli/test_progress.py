import io

import pytest
from rich.console import Console
from rich.text import Text

from search import console


def shown(monkeypatch, terminal):
    screen = io.StringIO()
    monkeypatch.setattr(console, "_errors", Console(file=screen, force_terminal=terminal, width=80))
    return lambda: Text.from_ansi(screen.getvalue().strip()).plain


@pytest.mark.parametrize("counted", [3, 5])
@pytest.mark.parametrize(("terminal", "end"), [(True, "5/5"), (False, "5 of 5")])
def test_progress_ends_at_its_total_once_even_if_the_last_items_are_skipped(monkeypatch, terminal, end, counted):
    text = shown(monkeypatch, terminal)
    with console.progress("Predicting") as progress:
        for done in range(1, counted + 1):
            progress(done, 5)
    assert end in text().strip().splitlines()[-1]
    assert text().count(end) == 1


def test_work_that_fails_is_not_shown_as_done(monkeypatch):
    text = shown(monkeypatch, terminal=False)
    with pytest.raises(OSError), console.progress("Encoding") as progress:
        progress(1, 5)
        raise OSError
    assert text() == "Encoding: 1 of 5"
