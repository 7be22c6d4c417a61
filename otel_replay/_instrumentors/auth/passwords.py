"""The password of a Django user, which every logged-in request loads and hardly any has a use for.

Its placeholder makes a replay inexact only once something reads it.
"""

from __future__ import annotations

import functools
import sys
from types import ModuleType
from typing import Any

from otel_replay._boundary import Patcher, current
from otel_replay._boundary.callsite import call_site
from otel_replay._redaction import has_placeholder

# The first two make a digest whose check is answered from the tape. The last writes the value back.
_HARMLESS_READERS = ("get_session_auth_hash", "_get_session_auth_hash", "pre_save")


def install(module: ModuleType, patch: Patcher) -> None:
    """From the first replay on, watch the users of `module`, which is `django.contrib.auth.base_user`."""
    patch.for_replay(functools.partial(_watch, module.AbstractBaseUser))


def _watch(users: Any, patch: Patcher) -> None:
    def get_attribute(user: Any, name: str) -> Any:
        value = super(users, user).__getattribute__(name)
        if name == "password" and isinstance(value, str) and has_placeholder(value.encode(errors="replace")):
            scope = current()
            if scope and scope.session.replaying and sys._getframe(1).f_code.co_name not in _HARMLESS_READERS:
                scope.session.mark_inexact(
                    f"a user's password was read, and is a placeholder ({call_site()})"
                )
        return value

    patch.set(users, "__getattribute__", get_attribute)
