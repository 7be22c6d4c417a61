"""Runs the functions of a module bare, recorded and replayed, each function as a run of its own.

The scenarios are those in the module's `SCENARIOS`, or else its public functions. Its `warm_up` runs before
all but a replay, as the earlier requests of a server would. A scenario notes a side effect by adding a line
to the file that EFFECTS_LOG names.

An outcome has `result`, `error` and `effects`. That of a recording also has `trace`, and that of a replay
`exact`, `redacted` and `report`.
"""

import json
import subprocess
from contextlib import contextmanager
from functools import cached_property

import otel_replay
from support.programs import Project


class Scenarios(Project):
    """Each mode is one fresh process, which runs `names`, or all the scenarios, one after another.

    `provider` is the server that they call. `keys` are variables, and `typed` is input, that a replay does
    not get. `late` are the modes that import the module before `instrument()`. A result is JSON, or with
    `as_text` its repr.
    """

    def __init__(
        self, folder, module, provider=None, *, names=(), keys=(), typed="", late=(), as_text=False, **project
    ):
        ours = {"OTEL_REPLAY_STORE": folder / "store", "EFFECTS_LOG": folder / "effects.log"}
        if provider:
            ours |= {"PROVIDER_URL": provider.url, "https_proxy": provider.url, "no_proxy": "127.0.0.1"}
        super().__init__(folder, **ours | project)
        self.module, self.provider, self.names, self.as_text = module, provider, names, as_text
        self.keys, self.typed, self.late = dict(keys), typed, late
        self.logs = {}  # what the first process of each mode wrote to stderr
        (folder / "laptop").mkdir()

    @cached_property
    def bare(self):
        return self.play("bare")

    @cached_property
    def recorded(self):
        return self.play("record")

    @cached_property
    def replayed(self):
        return self.replay_all()

    def play(self, mode, *names, env=(), **options):
        """The outcomes by name. `options` are those of `otel_replay.replay`."""
        if mode == "replay":
            runs = [(name, self.recorded[name]["trace"]) for name in names or self.recorded]
        else:
            runs = [(name, None) for name in names or self.names]
        return {found["name"]: found for found in self._outcomes(mode, runs, env, options)}

    def replay_all(self, *names, env=()):
        assert self.recorded
        with self.sending_nothing():
            return self.play("replay", *names, env=env)

    def tape(self, name):
        return self.load(self.recorded[name]["trace"])

    def load(self, trace):
        return otel_replay.load(trace, source=self.folder / "store")

    def taped(self):
        """All that the recordings left on their tapes, decompressed."""
        tapes = [self.tape(name) for name in self.recorded]
        steps = [(step.body, step.parts, step.error, step.attributes) for tape in tapes for step in tape]
        return repr([steps, [tape.notes for tape in tapes]])

    def replays_exactly(self, name, replayed=None, or_redacted=False):
        """Check that it does, and return what the function returned."""
        recorded, replayed = self.recorded[name], (replayed or self.replayed)[name]
        assert_replayed(recorded, replayed, or_redacted)
        return recorded["result"]

    @contextmanager
    def sending_nothing(self):
        requests = self.provider.requests if self.provider else []
        before = len(requests)
        yield
        assert [request.path for request in requests[before:]] == []

    def _outcomes(self, mode, runs, env=(), options=()):
        file = self.folder / "outcomes.json"
        file.unlink(missing_ok=True)
        request = {"mode": mode, "runs": runs, "options": dict(options), "env": {}, "as_text": self.as_text}
        printed = self._ask(request, dict(env))
        self.logs.setdefault(mode, printed)
        assert file.exists(), printed
        return json.loads(file.read_text())

    def _ask(self, request, env):
        command, settings = self._driver(request["mode"])
        file = self.write("request.json", json.dumps(request))
        typed = "" if request["mode"] == "replay" else self.typed
        return self.run([*command, file], typed, **settings | env).stderr

    def _driver(self, mode):
        """The command and settings for a mode. A replay has another home folder, and no key."""
        when = "late" if mode in ("bare", *self.late) else "early"
        settings = {"HOME": self.folder / "laptop"} if mode == "replay" else {"HOME": self.folder} | self.keys
        return [self.interpreter, "-m", "support.drive", self.module, when], settings


class ForkedScenarios(Scenarios):
    """For a module that takes seconds to import: each mode imports it once, and forks for each request.

    A scenario is recorded when a test first asks for it: cold, and then warm in the same process.
    """

    def __enter__(self):
        self.cold, self.recorded, self._drivers = {}, {}, {}
        for mode in ("record", "replay"):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            self._drivers[mode] = self.start(*self._driver(mode), **pipes)
        return self

    def __exit__(self, *_):
        for driver in self._drivers.values():
            driver.communicate(timeout=60)

    def record(self, name):
        """The outcome of the warm recording."""
        if name not in self.recorded:
            cold, warm = self._outcomes("record", [(name, None)] * 2)
            assert not (error := cold["error"] or warm["error"]), error
            self.cold[name], self.recorded[name] = cold, warm
        return self.recorded[name]

    def replay(self, name, trace=None, times=1, env=(), **options):
        """The last outcome of replaying `trace`, or else the warm recording, `times` in one process."""
        warm = self.record(name)
        return self._outcomes("replay", [(name, trace or warm["trace"])] * times, env, options)[-1]

    def replays_warm_and_cold(self, name):
        """The warm tape goes first, so that each meets a process unlike the one that made it."""
        recordings = self.record(name), self.cold[name]
        assert recordings[0]["effects"], f"no tool ran: {recordings[0]}"
        with self.sending_nothing():
            replays = self._outcomes("replay", [(name, each["trace"]) for each in recordings])
        for recorded, replayed in zip(recordings, replays, strict=True):
            assert_replayed(recorded, replayed)
        return recordings[0]

    def _ask(self, request, env):
        driver = self._drivers[request["mode"]]
        print(json.dumps(request | {"env": env}), file=driver.stdin, flush=True)
        assert "finished\n" in driver.stdout, "the driver died"
        return (self.folder / "printed.txt").read_text()


def assert_replayed(recorded, replayed, or_redacted=False):
    assert not recorded["error"], recorded["error"]
    assert not replayed["error"], replayed["error"]
    assert replayed["result"] == recorded["result"], f"{recorded}\n{replayed}"
    assert replayed["exact"] or (or_redacted and replayed["redacted"]), replayed["report"]
    assert not replayed["effects"], replayed["effects"]
