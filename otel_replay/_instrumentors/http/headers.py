"""Which of a request's headers say what is asked, and so go into its call's context.

A header counts unless it is a credential, or its name shows that it is about the client, the
connection, the tracing or this one attempt.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from enum import Enum, auto
from functools import lru_cache

from otel_replay._data import contexts
from otel_replay._instrumentors.common.context_fields import setting
from otel_replay._redaction.names import header as credential_in

# Whole words of a header's name.
_INCIDENTAL = re.compile(
    r"""(?x)(?:^|-)(?:
        connection|keep-alive|te|trailer|transfer|expect|upgrade|via|proxy|forwarded|encoding|length|sec
        |agent|client|sdk|lib|library|stainless|fern|platform|os|arch|runtime|python|hostname|machine|pid
        |process|thread|worker|instance|node|pod|device|ip|caller|telemetry|metrics|origin|referer|query-mode
        |trace\w*|\w*span\w*|parent|baggage|b3|sw8|sampled|sampling|datadog|newrelic|instana|sentry|langsmith
        |request-?id|req-id|correlation|invocation-id|idempotency|idempotent|nonce|attempts?|retry|retries
        |count|counter|seq|sequence|date|time|timestamp|ts|timeout|deadline|expires|elapsed|sent
        |sig|sign|signed|signature|hmac|digest|checksum|hash|md5|sha\d*|crc\w*|csrf\w*|xsrf|dpop|otp|pin
        |key|secret|auth\w*|jwt|assertion
    )(?:-|$)"""
)
# These name the operation or its object. Their values are compared even if they look like an id.
_SELECTING = re.compile(
    r"""(?x)accept|prefer|destination|if-(?:none-)?match|x-amz-copy-source|(?:.+-)?(?:
        soapaction|target|action|operation|command|method|method-override|range|offset|api-version|api-arg
        |(?:tenant|customer|account|user|project|org|organi[sz]ation|workspace|team|namespace|database)(?:-?id)?
    )"""
)
# These come with a machine's credentials, which a replay may lack.
_WITH_CREDENTIALS = ("x-goog-user-project", "openai-organization", "openai-project")
_SIGN_IN_FLAG = "oauth-"  # so does the one of Anthropic's beta flags that starts like this
_SOAP_ACTION = re.compile(r';\s*action="?([^";]+)')
_LOOPBACK_URL = re.compile(r"^https?://(?:localhost|127[.\d]+|\[::1\])(?::\d+)?")


class _Sort(Enum):
    INCIDENTAL = auto()
    SELECTING = auto()
    OTHER = auto()


@lru_cache(maxsize=1024)
def _sort(name: str) -> _Sort:
    lower = name.lower().replace("_", "-")
    if credential_in(name) or _INCIDENTAL.search(lower):
        return _Sort.INCIDENTAL
    return _Sort.SELECTING if _SELECTING.fullmatch(lower) else _Sort.OTHER


def telling(headers: Iterable[tuple[str, str]]) -> tuple[tuple[str, str], ...]:
    """Return the few headers that may tell two requests apart."""
    return tuple([pair for pair in headers if _sort(pair[0]) is not _Sort.INCIDENTAL])


def fields(headers: Iterable[tuple[str, str]], host: str, lenient: bool) -> dict[str, str]:
    """Return the fields of the context for the `telling` headers of a request to `host`.

    `lenient` is for a request that says in its body all that it asks, as one to a model does. Its headers
    mostly set up a gateway, which another machine may do without, so they count only where both calls
    have them.
    """
    values: dict[str, list[str]] = {}
    for name, value in headers:
        values.setdefault(name.lower(), []).append(value.strip())
    found: dict[str, str] = {}
    for name in sorted(values):
        label, value = f"header {name}", ", ".join(values[name])
        if name == "content-type":  # the rest of it depends on the machine's table of types
            action = _SOAP_ACTION.search(value)
            found |= {"header soapaction": action[1]} if action else {}
        elif name == "host":
            named = value.lower().rsplit(":", not value.endswith("]"))[0].strip("[]")
            found |= {} if named == host.lower().strip("[]") else {label: named}
        elif name == "accept" and (lenient or value == "*/*"):
            continue
        elif name in _WITH_CREDENTIALS:
            found[contexts.MOVABLE + label] = value
        elif _sort(name) is _Sort.SELECTING and not lenient:
            found[label] = _LOOPBACK_URL.sub("", value)
        elif name.endswith("-beta"):  # its values hold dates, and are still names
            flags = [flag.strip() for flag in value.split(",") if _SIGN_IN_FLAG not in flag]
            found |= {label: ",".join(sorted(flags))} if flags else {}
        else:
            found |= setting(label, value, contexts.OPTIONAL if lenient else "")
    return found
