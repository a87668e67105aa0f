"""A signal at the worst moments, each in a process of its own."""

import signal
import subprocess
import sys

import pytest

PROGRAM = """
import signal, sys, time, weakref
import sqlalchemy
from search.cli import exit_codes, interrupts

def interrupt(*_):
    signal.raise_signal(int(sys.argv[2]))

def in_a_finaliser():
    weakref.finalize(set(), interrupt)
    print("went on")

def in_a_store(then=lambda: None):
    engine = sqlalchemy.create_engine("sqlite://")
    sqlalchemy.event.listen(engine, "before_cursor_execute", lambda *_: (interrupt(), then(), print("written")))
    engine.connect().exec_driver_sql("create table t (x)")
    print("went on")

def in_a_store_that_hangs():
    interrupts.GRACE_SECONDS = 0.2
    in_a_store(lambda: time.sleep(30))

def twice():
    try:
        interrupt()
    finally:
        interrupt()
        print("tidied")

exit_codes.run_command(globals()[sys.argv[1]])
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(
    ("moment", "printed"),
    [("in_a_finaliser", ""), ("in_a_store", "written\n"), ("in_a_store_that_hangs", ""), ("twice", "tidied\n")],
)
def test_a_signal_stops_the_command_in_order(moment, printed, number):
    done = subprocess.run([sys.executable, "-c", PROGRAM, moment, str(int(number))], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (130, printed)
    assert done.stderr == "Interrupted. The same command carries on from here.\n"
