"""How an instrumentor describes a call to the outside, and the form of its result."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from otel_replay import _codec as codec
from otel_replay.tape import Attributes

T = TypeVar("T")


@dataclass(slots=True)
class Call:
    """A step that is about to be made. A replay finds it again by `kind`, `name`, `target`, `body`
    and `context`.

    `kind` is "model", "tool", "http", "process", "sql" or a word of your own. Only the body of a
    "tool" makes further steps. `name` is what people see, and what `live=` and `step_into=` select,
    such as "chat gpt-4o". `target` is where the call goes, such as "POST /v1/chat/completions".
    `body` is the request. Give JSON where you can, so that a report can name the field that differs.
    `context` is a JSON object of whatever else tells two calls apart, such as a working folder. Its
    fields have to be equal, but one named like "?schema" only if both calls have it. One named like
    "~server" may have another value on replay, as long as old and new values pair off one to one.
    With `read_only`, a loose or forked replay may make the call for real.

    `arguments` are a tool's arguments by name; a replay repeats what the tool changed in them. With
    `http`, the result's parts are a response's head and then the chunks of its body. `headers` are
    not stored: they only tell the redactor which credentials to remove elsewhere. `partial` says
    that `body` is only as much as was sent before the call failed. `inflated` is set once the client
    inflates the response's body with a package that a replay may lack, so that the tape holds it inflated.

    `attributes` go on the step's span. They are never changed, so calls may share them. `facts` makes
    more of them from the body of a successful HTTP response.

    `dummy` makes the call housekeeping: it is not recorded, and a replay is given these parts. If it
    is also `read_only`, as a token refresh is, a replay that may go live makes it for real. `dropped`
    are the parts that a replay is given if the caller turns out to be telemetry code.
    """

    kind: str
    name: str
    target: str = ""
    body: bytes = b""
    read_only: bool = False
    arguments: dict[str, Any] | None = None
    http: bool = False
    headers: Iterable[tuple[str, str]] = ()
    partial: bool = False
    attributes: Attributes | None = None
    facts: Callable[[bytes], Attributes] | None = None
    dummy: Sequence[bytes] | None = None
    dropped: Sequence[bytes] | None = None
    context: bytes = b""
    inflated: bool = False


@dataclass(slots=True, frozen=True)
class Form(Generic[T]):
    """How one part of a step's result is kept on a tape.

    `store` turns the part into bytes, which are then redacted. `rebuild` turns those bytes back into
    the part on replay. Two forms are ready made: `VALUE` keeps any Python value that a tool may
    return, and `RAW` keeps bytes as they are.
    """

    store: Callable[[T], bytes]
    rebuild: Callable[[bytes], T]


VALUE: Form[Any] = Form(codec.dumps, codec.loads)
RAW: Form[bytes] = Form(bytes, bytes)
