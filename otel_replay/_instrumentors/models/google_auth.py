"""Google's default credentials, whose look-up asks the machine, gcloud and a metadata server."""

from __future__ import annotations

import importlib
import os
from typing import Any

from otel_replay._boundary import Patcher
from otel_replay._instrumentors.common.credentials import DUMMY_KEY, keep_off_tape


def install(module: Any, patch: Patcher) -> None:
    def dummy() -> tuple[Any, str]:
        credentials = importlib.import_module("google.oauth2.credentials").Credentials(DUMMY_KEY)
        return credentials, os.environ.get("GOOGLE_CLOUD_PROJECT", "unknown")

    keep_off_tape(patch, module, "default", dummy)
