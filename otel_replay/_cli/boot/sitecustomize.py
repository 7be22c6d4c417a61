"""Starts the recording or replay in the program's own Python, before any of its code runs.

Python prints an error raised here and then runs the program anyway, which on replay would be for real.
So this file keeps to syntax that every Python reads, and ends the process itself if it cannot start.
"""

import os
import sys

_plan = os.environ.get("OTEL_REPLAY_BOOT") if __name__ == "sitecustomize" else None

if _plan:
    _here = os.path.dirname(__file__)
    _name = os.path.basename((getattr(sys, "argv", None) or [""])[0])
    # These are Python programs too, but only start the one that is meant.
    _launcher = _name in ("poetry", "pipenv", "pdm", "hatch", "conda", "mamba", "dotenv", "ddtrace-run")
    sys.path[:] = [entry for entry in sys.path if entry != _here]

    # What the program starts in turn gets the environment that it would have had.
    if not _launcher:
        del os.environ["OTEL_REPLAY_BOOT"]
        _rest = [entry for entry in os.environ.pop("PYTHONPATH", "").split(os.pathsep) if entry != _here]
        if _rest:
            os.environ["PYTHONPATH"] = os.pathsep.join(_rest)

    _ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")  # the one that this file hides
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", _ours)
        try:
            if not _launcher:
                from otel_replay._cli.child import start

                start(_plan)
        except BaseException as error:
            _why = "cannot start in " + sys.executable + ": " + repr(error)
            if isinstance(error, ImportError):
                _why += ". Install or upgrade otel-replay in that environment, with Python 3.11 or later."
            sys.stderr.write("otel-replay: " + _why + "\n")
            sys.stderr.flush()
            _given = __import__("json").loads(_plan)
            try:
                if _given["mode"] == "replay":
                    with open(os.path.join(_given["folder"], "refused"), "w") as _file:
                        _file.write("2")
            finally:
                # A script that is being recorded may start other Pythons, and those go on unrecorded.
                if _given["mode"] == "replay" or "folder" not in _given:
                    os._exit(2)
