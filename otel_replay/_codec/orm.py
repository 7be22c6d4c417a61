"""SQLAlchemy's rows, and instances of its mapped classes, which come back detached from any session."""

from __future__ import annotations

import sys
from typing import Any

from otel_replay._codec.kinds import Kind, add
from otel_replay._codec.libraries import pairs, unpair

_STATE = "_sa_instance_state"


def _make_row(_: Any, columns: list[dict[str, Any]]) -> Any:
    cells = unpair(columns)
    return sys.modules["sqlalchemy.engine.result"].result_tuple([name for name, _ in cells])(
        tuple(value for _, value in cells)
    )


def _make_instance(cls: Any, _: Any) -> Any:
    sys.modules["sqlalchemy.orm"].configure_mappers()
    made = object.__new__(cls)
    cls._sa_class_manager.setup_instance(made)
    return made


def _loaded(instance: Any) -> dict[str, Any]:
    """Return the identity and the attributes that are loaded. Reading any other would run a query."""
    attributes = dict(vars(instance))
    state = attributes.pop(_STATE)
    for name, value in attributes.items():
        if name in state.mapper.relationships and state.mapper.relationships[name].uselist:
            attributes[name] = list(value.values() if issubclass(type(value), dict) else value)
    return {"identity": state.identity, "attributes": attributes}


def _fill(instance: Any, stored: dict[str, Any]) -> None:
    """Give a new instance its recorded attributes, and detach it if it had been saved."""
    orm, state = sys.modules["sqlalchemy.orm"], vars(instance)[_STATE]
    for name, value in stored["attributes"].items():
        if name in state.mapper.relationships:
            orm.attributes.set_committed_value(instance, name, value)
        else:
            vars(instance)[name] = value
    if stored["identity"] is not None:
        # So that an attribute that was not loaded raises, instead of reading as None.
        orm.make_transient_to_detached(instance)


MAPPED = Kind("mapped", object, _make_instance, items=_loaded, fill=_fill)

add(
    Kind(
        "sqlalchemy.Row", "sqlalchemy:Row", _make_row, lambda row: pairs(zip(row._fields, row, strict=True))
    ),
    Kind(
        "sqlalchemy.RowMapping",
        "sqlalchemy:RowMapping",
        lambda cls, columns: _make_row(cls, columns)._mapping,
        lambda row: pairs((str(name), value) for name, value in row.items()),
    ),
)
