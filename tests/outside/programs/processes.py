"""Each way to run a command. Every command leaves a line in ./ran."""

import asyncio
import os
import pickle
import signal
import sys
import threading
import time
from os import system
from subprocess import (
    PIPE,
    STDOUT,
    CalledProcessError,
    Popen,
    TimeoutExpired,
    call,
    check_output,
    getoutput,
    run,
)


def sh(script):
    return ["sh", "-c", f"echo >> ran; {script}"]


def case_run():
    return run(sh("tr a-z A-Z; echo no >&2; exit 3"), input="hi", capture_output=True, text=True)


def case_binary_output():
    return check_output(sh(r"printf '\377\000a'")), call(sh("exit 2")), getoutput("echo >> ran; echo hi")


def case_failures():
    seen = []
    for command in (sh("echo out; exit 1"), ["no-such-program"], sh("echo so far; exec sleep 30")):
        try:
            check_output(command, timeout=1)
        except (CalledProcessError, OSError, TimeoutExpired) as error:
            seen.append((type(error), getattr(error, "output", None), getattr(error, "errno", None)))
    return seen


def case_os_functions():
    pipe = os.popen("echo >> ran; echo hi; exit 1")
    return system("echo >> ran; exit 4"), pipe.read(), pipe.close()


def case_lines_as_they_come():
    with Popen(sh("echo a; echo b >&2; printf 'c\\r\\n'"), stdout=PIPE, stderr=STDOUT, text=True) as process:
        lines = list(process.stdout)
    return lines, process.returncode, type(process), type(process.stdout)


def case_conversation():
    process = Popen(sh("while read a; do echo got $a; done"), stdin=PIPE, stdout=PIPE, text=True, bufsize=1)
    process.stdin.write("one\n")
    first = process.stdout.readline()
    return first, process.communicate("two\n"), process.poll()


def case_pipeline():
    first = Popen(sh("echo b; echo a"), stdout=PIPE)
    second = Popen(sh("sort"), stdin=first.stdout, stdout=PIPE)
    first.stdout.close()
    return second.communicate(), first.wait()


def case_two_readers():
    seen = []
    with Popen(sh("seq 20000; echo err >&2"), stdout=PIPE, stderr=PIPE) as process:
        reader = threading.Thread(target=lambda: seen.append(process.stderr.read()))
        reader.start()
        size = len(process.stdout.read())
        reader.join()
    return size, seen, process.wait()


def case_polling():
    process = Popen(sh("sleep 0.05"))
    while process.poll() is None:
        time.sleep(0.01)
    return process.returncode


def case_killed_after_a_timeout():
    process = Popen(sh("exec sleep 30"), stdout=PIPE)
    try:
        process.communicate(timeout=0.1)
    except TimeoutExpired:
        process.kill()
    return process.communicate(), process.returncode


def case_process_group():
    process = Popen([sys.executable, "-c", "import time; time.sleep(30)"], start_new_session=True)
    os.killpg(os.getpgid(process.pid), signal.SIGTERM)
    return process.wait()


async def case_async_communicate():
    async def shout(word):
        process = await asyncio.create_subprocess_exec(*sh("tr a-z A-Z"), stdin=PIPE, stdout=PIPE)
        return await process.communicate(word), process.returncode

    return await asyncio.gather(shout(b"a"), shout(b"b"))


async def case_async_conversation():
    process = await asyncio.create_subprocess_shell("echo >> ran; cat", stdin=PIPE, stdout=PIPE)
    process.stdin.write(b"one\n")
    await process.stdin.drain()
    first, running = await process.stdout.readline(), process.returncode
    try:
        await asyncio.wait_for(process.stdout.readline(), 0.05)
    except TimeoutError:
        process.stdin.write(b"two\nthree")
    process.stdin.close()
    return first, running, [line async for line in process.stdout], await process.wait()


async def case_async_kill():
    process = await asyncio.create_subprocess_exec(*sh("exec sleep 30"), stdout=PIPE)
    try:
        await asyncio.wait_for(process.communicate(), 0.1)
    except TimeoutError:
        process.kill()
    return await process.wait()


def case_attributes_and_errors():
    process, seen = Popen(sh("cat"), stdin=PIPE, stdout=PIPE, bufsize=0), []
    stdin, stdout = process.stdin, process.stdout
    for act in (
        lambda: (process.pipesize, process.text_mode, stdin.mode, stdout.closefd, stdout.seekable()),
        lambda: pickle.dumps(process),
        lambda: pickle.dumps(stdout),
        lambda: stdin.write("text"),
        lambda: stdin.write(memoryview(b"abcd").cast("H")),
        lambda: stdout.read(0),
        lambda: process.send_signal("no signal"),
        process.communicate,
        lambda: stdout.read(1),
        stdout.fileno,
    ):
        try:
            seen.append(act())
        except (TypeError, ValueError) as error:
            seen.append(error)
    return seen


def case_a_write_larger_than_the_buffer_needs_no_flush():
    with Popen(sh("head -c 3"), stdin=PIPE, stdout=PIPE) as process:
        process.stdin.write(b"a" * 5000)
        if sys.version_info >= (3, 14):  # whose buffers are larger
            process.stdin.flush()
        return process.stdout.read()


async def case_async_streams_know_that_the_process_has_gone():
    process = await asyncio.create_subprocess_exec(*sh("true"), stdin=PIPE, stdout=PIPE)
    await process.wait()
    while not (process.stdout.at_eof() and process.stdin.is_closing()):
        await asyncio.sleep(0.01)
    while True:  # asyncio lets go of the process a few turns of its loop after the pipes have closed
        try:
            process.terminate()
        except ProcessLookupError as error:
            return error, await process.stdout.read()
        await asyncio.sleep(0.01)
