"""Each way to run a command. Every command leaves a line in ./ran."""

import asyncio
import os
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
    process, seen = Popen(sh("seq 20000; echo err >&2"), stdout=PIPE, stderr=PIPE), []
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
