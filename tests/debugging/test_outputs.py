"""A replay is exact only if the program put out what it did in the recording."""

import pytest

import otel_replay
from support.programs import Program

STEP = "import otel_replay\n@otel_replay.tool\ndef step(x): return x\nstep(1)\n"


def replayed(project, source, change=lambda: None, **env):
    """What the command says of a replay, after `change`."""
    project.write("agent.py", STEP + source)
    project.sh("otel-replay run -- python agent.py", status=None)
    change()
    return project.sh("otel-replay replay last", status=None, **env).stderr


@pytest.mark.parametrize(
    "printing",
    [
        "print('refund', rate)",
        "sys.stdout.writelines(['refund ', rate, '\\n'])",
        "sys.stdout.buffer.write(f'refund {rate}\\n'.encode())",
        "sys.stdout = io.TextIOWrapper(sys.stdout.buffer); print('refund', rate)",
        "os.write(1, f'refund {rate}\\n'.encode())",
        "__import__('tqdm').tqdm.write(f'refund {rate}')",
        "sys.stdout = os.fdopen(1, 'w', closefd=False); print('refund', rate)",
        "with open('/dev/stdout', 'w') as out: print('refund', rate, file=out)",
        "atexit.register(print, 'refund', rate)",
    ],
)
def test_another_printed_answer_is_named(project, printing):
    source = f"import atexit, io, logging, os, sys\nrate = os.environ.get('RATE', '30')\n{printing}\n"

    assert " exactly" in replayed(project, source)
    done = project.sh("otel-replay replay last", RATE=297)

    assert 'standard output differs at line 1: was "refund 30", now "refund 297"' in done.stderr
    assert " exactly" not in done.stderr


@pytest.mark.parametrize(
    "logging",
    [
        "logging.basicConfig(stream=sys.stdout, format='%(asctime)s %(process)d %(message)s'); "
        "logging.error('refund %s', rate)",
        "logging.basicConfig(stream=sys.stdout); logging.log(int(rate), 'refund')",
        "logging.basicConfig(stream=Tee(), format='%(asctime)s %(message)s'); logging.error(rate)",
        "logging.root.addHandler(handler := logging.StreamHandler(sys.stdout)); "
        "handler.format = lambda record: f'{record.created} {record.rate}'; "
        "logging.error('refund', extra={'rate': rate})",
        "from loguru import logger; logger.add(sys.stdout, format='{time} {extra}'); "
        "logger.info('', rate=rate)",
        "import structlog; structlog.get_logger().info('refund', rate=rate)",
        "import rich.console; rich.console.Console().log(rate)",
    ],
)
def test_a_log_line_is_compared_without_its_time(project, logging):
    source = "import logging, os, sys\nrate = os.environ.get('RATE', '30')\n"
    source += "class Tee:\n    def write(self, text): sys.stdout.write(text)\n"

    assert " exactly" in replayed(project, source + logging, TZ="Asia/Tokyo")
    assert "standard output differs" in project.sh("otel-replay replay last", RATE=297).stderr


def test_a_replay_starts_in_the_folder_that_the_command_did(project):
    project.write("agent.py", "import os\nos.makedirs('work', exist_ok=True)\nos.chdir('work')\n" + STEP)

    assert " exactly" in project.sh("otel-replay run --verify -- python agent.py").stderr


def test_another_redirect_is_named(project):
    source = """
    import os, otel_replay
    from fastapi import FastAPI, responses, testclient
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    otel_replay.instrument()
    trace.set_tracer_provider(TracerProvider())
    app = FastAPI()

    @app.get("/")
    async def pay():
        with trace.get_tracer("shop").start_as_current_span("GET /", kind=trace.SpanKind.SERVER):
            otel_replay.tool(int)()
            return responses.RedirectResponse(f"/pay/{os.environ['ORDER']}")

    if __name__ == "__main__":
        testclient.TestClient(app).get("/", follow_redirects=False)
    """
    project.write("agent.py", source)
    project.sh("python agent.py", ORDER=1)

    assert " exactly" in project.sh("otel-replay replay last --entry agent:app", ORDER=1).stderr
    said = project.sh("otel-replay replay last --entry agent:app", ORDER=2).stderr
    assert 'header location differs: was "/pay/1", now "/pay/2"' in said


def test_output_that_cannot_be_followed_proves_nothing(project):
    said = replayed(
        project,
        "import io, sys\nsys.stdout = io.TextIOWrapper(open(1, 'wb', 0, closefd=False))\nprint('refund')",
    )

    assert "standard output could not be followed" in said and " exactly" not in said


def test_an_added_print_is_no_divergence(project):
    said = replayed(project, "", lambda: project.edit("agent.py", "step(1)", "step(1); print('here')"))

    assert 'line 1: was nothing, now "here"' in said and "diverged" not in said


def test_what_differs_in_every_replay_is_left_out(project):
    source = """
import logging, sys, traceback, urllib.request
from lib import ask
logging.basicConfig(stream=sys.stdout, level=0, format="%(asctime)s %(thread)d %(message)s")
@otel_replay.tool
def noisy():
    print("inside a tool, which a replay skips")
    raise KeyError("gone")
try:
    noisy()
except KeyError:
    print(traceback.format_exc())
logging.info("%s", ask("hello"))
print("\\x1b[1m" * ("COLOUR" in __import__("os").environ) + "done \\udcff".encode(errors="replace").decode())
"""
    said = replayed(project, source, COLOUR=1)

    assert " exactly" in said
    assert "Compared: steps, exit status, standard output, files written, handled exceptions." in said


def test_a_difference_far_into_a_long_output_is_found(project):
    source = "import os\nfor n in range(30_000): print(n, 'x' * 20)\nprint(os.environ.get('RATE'))"

    assert " exactly" in replayed(project, source)
    assert "with the digest" in project.sh("otel-replay replay last", RATE=2971).stderr


def test_a_printed_secret_stays_off_the_tape_and_proves_nothing(project):
    source = "import secrets\nprint('key sk-proj-', secrets.token_hex(24), sep='')"

    said = replayed(project, source)

    assert "standard output could not be compared in full" in said
    (output,) = otel_replay.load("last").outputs
    assert output.content.startswith("key __REDACTED_") and "sk-proj" not in output.content


def test_printing_is_as_it_is_without_a_recording(project):
    source = """
import sys
print("text", end=" "); sys.stdout.buffer.write(b"bytes "); print(sys.stdout.write("é"), type(sys.stdout))
for wrong in (b"x", None):
    try: sys.stdout.write(wrong)
    except TypeError as error: print(error)
"""
    project.write("agent.py", source)

    assert project.sh("otel-replay run -- python agent.py").stdout == project.sh("python agent.py").stdout


HANDLES = """
import logging, os, traceback
from opentelemetry import trace
import otel_replay

def work():
    raise {"before": KeyError("order"), "after": ValueError("price")}[os.environ.get("WHEN", "before")]

def main():
    if "TRACED" in os.environ:
        from opentelemetry.sdk.trace import TracerProvider
        trace.set_tracer_provider(TracerProvider())
    tracer = trace.get_tracer("agent")
    try:
        {body}
    except Exception as error:
        {handler}
    return 500
"""


@pytest.mark.parametrize(
    ("body", "handler"),
    [
        ("work()", "logging.exception('failed')"),
        ("work()", "logging.warning('failed')"),
        ("work()", "traceback.print_exc()"),
        ("work()", "traceback.format_exception(error)"),
        ("work()", "__import__('loguru').logger.exception('failed')"),
        ("work()", "__import__('structlog').get_logger().exception('failed')"),
        ("work()", "trace.get_current_span().record_exception(error)"),
        ("with tracer.start_as_current_span('work'): work()", "pass"),
        ("work()", "__import__('starlette.responses').responses.Response(status_code=500)"),
    ],
)
def test_another_handled_exception_is_named(tmp_path, body, handler):
    program = Program(tmp_path, HANDLES.replace("{body}", body).replace("{handler}", handler))
    program.record(TRACED=1)

    program.replay()  # with no tracer provider
    program.replay(exact=False, WHEN="after")

    assert "(agent.py:7 in work): was KeyError: 'order', now ValueError: price" in program.stderr


def test_a_handled_exception_may_name_the_programs_folder(tmp_path):
    source = """
    import logging, os
    def main():
        try: open(os.path.abspath("config.toml"))
        except OSError: logging.exception("no config")
    """
    here, there = Program(tmp_path / "here", source), Program(tmp_path / "there", source)
    here.record()
    there.trace_id = here.trace_id

    assert there.replay() == "None"


def test_a_log_record_still_names_its_caller(tmp_path):
    source = """
    import logging
    def main():
        records = []
        logger = logging.Logger("agent")
        logger.addFilter(lambda record: records.append(record.funcName))
        logger.error("failed", exc_info=ValueError())
        return records
    """
    assert Program(tmp_path, source).record() == "['main']"


def test_a_result_that_held_a_secret_proves_nothing(project):
    source = """
    import otel_replay, secrets
    @otel_replay.record
    def make(): return {"password": secrets.token_hex()}
    make()
    """
    project.write("agent.py", source)
    project.sh("python agent.py")

    assert "its result could not be compared in full" in project.sh("otel-replay replay last").stderr


def test_a_tape_of_format_1_says_how_little_it_holds(project, request):
    earlier = request.path.parents[1] / "outside" / "earlier_tapes" / "processes"
    project.write("agent.py", (earlier / "agent.py").read_text())

    done = project.sh(f"otel-replay replay {earlier}/run.tape.jsonl --entry agent:main")

    assert " exactly" in done.stderr and "format 1 holds no output" in done.stderr
