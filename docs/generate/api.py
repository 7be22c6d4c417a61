"""Writes docs/api.md from the docstrings of the public modules: python docs/generate/api.py"""

import dataclasses
import enum
import importlib
import inspect
import re
import textwrap
from pathlib import Path

PAGE = Path(__file__).resolve().parents[1] / "api.md"
MODULES = ("", ".errors", ".tape", ".web", ".exporting", ".boundary", ".sources.backends", ".sources.shapes")
SECTION = re.compile(r"^(Args|Attributes|Returns|Raises):\n((?: {4}.*\n?)+)", re.MULTILINE)
INTRODUCTION = """# API reference

These modules are public. Any other module, and any name that starts with an underscore, may change in
any release. The errors, `Tape` and `Step` can also be imported from `otel_replay` itself.
`make docs` writes this page from the docstrings.
"""


def signature(function):
    """The parameters, with plain defaults and without annotations."""
    shown = []
    for parameter in inspect.signature(function).parameters.values():
        plain = isinstance(parameter.default, str | int | float | tuple | bytes | None)
        default = parameter.default if plain or parameter.default is parameter.empty else ...
        if parameter.name != "self":
            shown.append(parameter.replace(annotation=parameter.empty, default=default))
    return str(inspect.Signature(shown)).replace("Ellipsis", "...")


def text(thing):
    """A docstring as Markdown. Its sections become lists, and other indented lines are a block of code."""
    assert thing.__doc__, f"{thing} has no docstring"
    return SECTION.sub(section, inspect.cleandoc(thing.__doc__))


def section(found):
    title, body = found[1], textwrap.dedent(found[2])
    if title == "Returns":
        return f"**Returns:** {body}"
    items = re.sub(r"(?m)^([\w*]+): ", r"- `\1`: ", body).replace("\n    ", "\n  ")
    return f"**{title.replace('Args', 'Arguments')}**\n\n{items}"


def members(cls):
    """Public methods and properties, those from our own private base classes too."""
    found = {}
    for base in reversed(cls.__mro__):
        if base is cls or base.__module__.startswith("otel_replay._"):
            found |= {name: member for name, member in vars(base).items() if not name.startswith("_")}
    for name, member in found.items():
        if isinstance(member, property):
            yield f"#### `{cls.__name__}.{name}`\n\n{text(member)}"
        elif inspect.isfunction(member) and member.__name__ == name:
            yield f"#### `{cls.__name__}.{name}{signature(member)}`\n\n{text(member)}"


def entry(name, thing):
    if inspect.isfunction(thing):
        return [f"### `{name}{signature(thing)}`\n\n{text(thing)}"]
    if not inspect.isclass(thing):  # a constant, which its module's docstring describes
        return []
    if name != thing.__name__:
        return [f"### `{name}`\n\nAnother name for `{thing.__name__}`."]
    if issubclass(thing, BaseException):
        heading = f"class {name}({thing.__base__.__name__})"
    elif issubclass(thing, enum.Enum) or getattr(thing, "_is_protocol", False):
        heading = f"class {name}"
    elif dataclasses.is_dataclass(thing):
        fields = [field.name for field in dataclasses.fields(thing)]
        heading = f"class {name}({', '.join(fields)})" if len(fields) < 6 else f"class {name}"
    else:
        heading = f"class {name}{signature(thing)}"
    return [f"### `{heading}`\n\n{text(thing)}", *members(thing)]


def page():
    parts, public = [INTRODUCTION.strip()], {f"otel_replay{suffix}" for suffix in MODULES}
    for suffix in MODULES:
        module = importlib.import_module(f"otel_replay{suffix}")
        parts.append(f"## `{module.__name__}`\n\n" + re.sub(r"\s*PYTEST_DONT_REWRITE", "", text(module)))
        for name in sorted(module.__all__, key=lambda name: (name[0].isupper(), name)):
            if getattr(getattr(module, name), "__module__", "") not in public - {module.__name__}:
                parts += entry(name, getattr(module, name))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
