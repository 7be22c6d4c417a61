"""Programs written by chance: none with another output is called exact, and none is suspected for nothing."""

import http.server
import random
import re
import runpy
import sqlite3
import threading
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from support.programs import Project

POOL = runpy.run_path(str(Path(__file__).with_name("sources.py")))
PRELUDE = Path(__file__).with_name("prelude.py").read_text()
RECORDED, UNRECORDED = POOL["RECORDED"], POOL["UNRECORDED"]
SOURCES = RECORDED + UNRECORDED
QUICK = set(random.Random(0).sample(range(len(SOURCES)), 10))


class World:
    """A project whose files, variables, input, time zone and server all tell one rate."""

    def __init__(self, folder):
        self.project = Project(folder, PYTHONHASHSEED=None, PYTHONDONTWRITEBYTECODE=1, OTEL_REPLAY_ENV=None)
        self.rate = None
        world = self

        class Rates(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(200)
                self.end_headers()
                self.wfile.write(str(world.rate).encode())

            def log_message(self, *args):
                pass

        self.server = http.server.HTTPServer(("127.0.0.1", 0), Rates)

    def become(self, rate, zone):
        folder = self.project.folder.parent / "world"  # a project's own files are read as they are now
        (folder / f"{self.rate}.flag").unlink(missing_ok=True)
        self.rate = rate
        for name, text in {
            f"{rate}.flag": "",
            "rate.txt": str(rate),
            "settings.py": f"RATE = {rate}",
        }.items():
            self.project.write(f"../world/{name}", text)
        with zipfile.ZipFile(folder / "rates.zip", "w") as archive:
            archive.writestr("rate", str(rate))
        with closing(sqlite3.connect(folder / "rates.db")) as database:
            database.executescript(f"drop table if exists t; create table t as select {rate}")
        self.project.settings.update(RATE=rate, LOGNAME=f"user{rate}", TZ=zone, PORT=self.server.server_port)

    def run(self, *command):
        """What the program put out, which it also tells on stderr, and all that was said there."""
        said = self.project.cli(*command, input=f"{self.rate}\n" * 3, status=None).stderr
        return re.findall(r"(?m)^PUT OUT .*", said), said


@pytest.fixture
def world(tmp_path):
    world = World(tmp_path / "project")
    threading.Thread(target=world.server.serve_forever, args=(0.01,)).start()
    with world.server:
        yield world
        world.server.shutdown()


def program(seed):
    """One source by `seed`, so that no other hides it, among recorded ones, places and a sink by chance."""
    chance = random.Random(seed)
    sources = [SOURCES[seed % len(SOURCES)], *chance.sample(RECORDED, 2)]
    chance.shuffle(sources)
    reads = "".join(f"    {chance.choice(POOL['PLACES']).format(source)},\n" for source in sources)
    sink = chance.choice(POOL["SINKS"])
    body = f"value = repr([\n{reads}])\nprint('PUT OUT', value, file=sys.stderr)\n{sink}\n"
    return body, set(sources) <= set(RECORDED)


@pytest.mark.parametrize(
    "seed",
    [pytest.param(seed, marks=[] if seed in QUICK else pytest.mark.full) for seed in range(2 * len(SOURCES))],
)
def test_the_verdict_is_right_whatever_a_program_reads(world, seed):
    body, all_recorded = program(seed)
    world.project.write("agent.py", PRELUDE + body)
    world.become(10, "UTC")
    recorded, said = world.run("run", "--", "python", "agent.py")
    assert recorded, f"{body}{said}"

    for rate, zone in [(10, "UTC"), (99, "Asia/Tokyo")]:
        if rate != world.rate:
            world.become(rate, zone)
        replayed, said = world.run("replay", "last")

        exact = " exactly" in said
        assert replayed == recorded or not exact, f"{body}{recorded}\n{said}"
        assert exact or not all_recorded, f"{body}{said}"
