"""A signal at the worst moments, each in a process of its own."""

import signal
import subprocess
import sys

import pytest

PROGRAM = """
import signal, sys, time, weakref
from search import console, stopping
from search.cli import exit_codes

def interrupt(*_):
    signal.raise_signal(int(sys.argv[2]))

def in_a_finaliser():
    weakref.finalize(set(), interrupt)
    console.say("went on")

def in_a_write():
    interrupt()
    print("written")
    stopping.check()
    print("went on")

def in_long_work():
    with console.progress("Encoding") as progress:
        interrupt()
        progress(1, 1000)
    print("went on")

def in_a_call_that_hangs():
    exit_codes.GRACE_SECONDS = 0.2
    interrupt()
    time.sleep(30)
    print("went on")

def twice():
    try:
        interrupt()
        stopping.check()
    finally:
        interrupt()
        stopping.check()
        print("tidied")

def in_tidying_that_hangs():
    exit_codes.GRACE_SECONDS = 0.1
    try:
        in_a_write()
    finally:
        time.sleep(30)
        print("went on")

exit_codes.run_command(globals()[sys.argv[1]])
"""
PRINTED = {
    "in_a_finaliser": "",
    "in_a_write": "written\n",
    "in_long_work": "",
    "in_a_call_that_hangs": "",
    "twice": "tidied\n",
    "in_tidying_that_hangs": "written\n",
}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("moment", PRINTED)
def test_a_signal_stops_the_command_in_order(moment, number):
    done = subprocess.run([sys.executable, "-c", PROGRAM, moment, str(int(number))], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (130, PRINTED[moment])
    assert done.stderr == "Interrupted. The same command carries on from here.\n"
