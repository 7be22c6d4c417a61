"""A process's run fails if its exit status is not 0, however the program ends, and a replay compares it."""

import sys

import pytest

from otel_replay._storage.sources import load
from otel_replay._storage.store import Store
from support.delivery import cli, run, script

HELPERS = """
import argparse, asyncio, contextlib, gc
from sys import exit as bound_early

def main(status):
    otel_replay.instrument()
    fetch()
    return status

def tangled():
    gc.disable()  # on Python 3.11 the status is unknown if this frame is collected before the exit handlers
    try:
        1 / main(0)
    except ZeroDivisionError as error:
        cycle = error
    return 0

async def later(status):
    await asyncio.sleep(0)
    return main(status)

async def leave(status):
    sys.exit(status)

def throw(status):
    raise SystemExit(status)

def throw_instead():
    try:
        sys.exit(0)
    except SystemExit:
        raise SystemExit(2)
"""


def only_tape(store):
    [entry] = Store(store).entries()
    return load(entry.path)


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("main(0); raise ValueError", 1),
        ("main(0); sys.excepthook = lambda *_: None; 1 / 0", 1),
        ("main(0); os._exit(4)", 4),
        ("sys.exit(main(3))", 3),
        ("sys.exit(main(0))", 0),
        ("main(0); bound_early(3)", 3),
        ("main(0); exit(0)", 0),
        ("main(0); quit(3)", 3),
        ("main(0); raise SystemExit('no')", 1),
        ("main(0); raise SystemExit", 0),
        ("raise SystemExit(main(0))", 0),
        ("raise SystemExit(main(6))", 6),
        ("try: raise SystemExit(main(0))\nfinally: print()", 0),
        ("raise SystemExit(\n    main(0)\n)", 0),
        ("raise SystemExit(asyncio.run(later(0)))", 0),
        ("raise SystemExit(tangled())", 0),
        ("sys.exit(tangled())", 0),
        ("status = main(0); raise SystemExit(status)", 0),
        ("main(0); asyncio.run(leave(0))", 0),
        ("main(0); asyncio.run(leave(5))", 5),
        ("main(0); argparse.ArgumentParser().parse_args(['--help'])", 0),
        ("main(0); argparse.ArgumentParser().parse_args(['--wrong'])", 2),
        ("import click; click.command()(lambda: main(0))()", 0),
        ("try: sys.exit(main(2))\nexcept SystemExit as caught: assert caught.code == 2", 0),
        ("with contextlib.suppress(SystemExit): sys.exit(main(0))\nraise SystemExit(7)", 7),
        ("main(0); import threading; threading.Thread(target=sys.exit, args=[1]).start()", 0),
    ],
)
def test_the_process_run_fails_when_the_process_does(tmp_path, store, ending, status):
    run(script(tmp_path, HELPERS + ending), status)
    tape = only_tape(store)
    assert (tape.outcome.failed, tape.gaps) == (bool(status), [])


@pytest.mark.parametrize("ending", ["throw(2)", "throw_instead()", "raise SystemExit(2 if main else 0)"])
def test_an_exit_that_is_hard_to_see_keeps_its_tape_and_replays(tmp_path, store, ending):
    run(script(tmp_path, f"{HELPERS}main(0); {ending}"), 2, OTEL_REPLAY_KEEP="failures")
    assert only_tape(store).outcome.failed
    said = cli("replay", "last", status=2).stderr
    assert "exactly" in said if sys.version_info >= (3, 12) else "exit status could not be seen" in said


@pytest.mark.parametrize("how", [["program.py"], ["-m", "program"]], ids=["script", "module"])
@pytest.mark.parametrize("status", [0, 6])
def test_the_commands_see_the_status_that_main_returns(tmp_path, store, monkeypatch, how, status):
    monkeypatch.chdir(tmp_path)
    script(tmp_path, f"def main():\n    fetch()\n    return {status}\nraise SystemExit(main())")
    cli("run", "--", sys.executable, *how, status=status)
    assert only_tape(store).outcome.failed == bool(status)
    assert "exactly" in cli("replay", "last", status=status).stderr


def test_a_command_that_makes_no_step_still_has_its_status(tmp_path, store):
    cli("run", "--", sys.executable, "-c", "raise SystemExit(4)", status=4)
    assert only_tape(store).outcome.error.message == "4"


def test_the_replay_command_checks_a_status_that_its_process_cannot_see(tmp_path):
    run(script(tmp_path, HELPERS + "sys.exit(main(5))"), 5)
    script(tmp_path, HELPERS + "throw(main(5))")
    assert "exactly" in cli("replay", "last", status=5).stderr
    script(tmp_path, HELPERS + "throw(main(0))")
    said = cli("replay", "last", status=3).stderr
    seen_by_the_process = sys.version_info >= (3, 12)
    assert ("SystemExit: 5" if seen_by_the_process else "status 0, and the recorded one with 5") in said


def test_a_caught_exit_keeps_no_variable_alive(tmp_path):
    program = """
        class Noisy:
            def __del__(self):
                print("freed")
        def leave():
            noisy = Noisy()
            sys.exit(1)
        otel_replay.instrument()
        try:
            leave()
        except SystemExit:
            pass
        print("going on")
    """
    assert run(script(tmp_path, program)).stdout == "freed\ngoing on\n"


def test_the_exit_functions_copy_and_pickle_as_the_originals_do(tmp_path):
    program = """
        import copy, pickle
        otel_replay.instrument()
        for function in sys.exit, os._exit:
            assert pickle.loads(pickle.dumps(function)) is copy.deepcopy(function) is function
        print(pickle.dumps([sys.exit, os._exit]).hex())
    """
    pickled = run(script(tmp_path, program)).stdout.strip()
    check = f"import os, pickle, sys; print(pickle.loads(bytes.fromhex('{pickled}')) == [sys.exit, os._exit])"
    assert run([sys.executable, "-c", check]).stdout == "True\n"
