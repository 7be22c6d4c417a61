"""Builds a pydantic settings object whose only fault is a placeholder where a secret is checked."""

from __future__ import annotations

from functools import partial
from typing import Any, get_args

from otel_replay._instrumentors.machine import variables


def build(settings: Any, error: Any, values: dict[str, Any]) -> bool:
    """Validate `values` into `settings` again, sparing the fields that `error` blames. Tell if that was done.

    It is done only if each of those holds a placeholder. A model's own validator is spared on the same terms.
    """
    from pydantic_core import SchemaValidator, ValidationError

    spared: set[str] = set()
    while isinstance(error, ValidationError):
        found = error.errors()
        blamed = {str(part) for each in found for part in each["loc"] or ("",)}
        if blamed <= spared or not all(variables.holds_placeholder(repr(each["input"])) for each in found):
            return False
        spared |= blamed
        classes: list[Any] = []
        schema = _without_checks(type(settings).__pydantic_core_schema__, spared, classes)
        # pydantic would take the validator of a complete class from the class, and not from its schema.
        for cls in classes:
            cls.__pydantic_complete__ = False
        try:
            validator = SchemaValidator(schema)
        finally:
            for cls in classes:
                cls.__pydantic_complete__ = True
        try:
            validator.validate_python(values, self_instance=settings)
        except ValidationError as another:
            error = another
        else:
            return True
    return False


def _without_checks(schema: Any, spared: set[str], classes: list[Any], model: Any = None) -> Any:
    """Copy a core schema, so that the `spared` fields let placeholders by. `classes` gets its models."""
    if isinstance(schema, list):
        return [_without_checks(each, spared, classes, model) for each in schema]
    if not isinstance(schema, dict) or (schema.get("type") == "default" and "schema" not in schema):
        return schema
    if schema.get("type") == "model":
        model = schema["cls"]
        classes += [model] if model.__pydantic_complete__ else []
    copy = {
        key: value
        if key in ("default", "metadata") and isinstance(schema.get("type"), str)
        else _without_checks(value, spared, classes, model)
        for key, value in schema.items()
    }
    if schema.get("type") == "model-fields":
        for name, field in copy["fields"].items():
            if not spared.isdisjoint([name, str(field.get("validation_alias"))]):
                holder = field["schema"] if field["schema"]["type"] == "default" else field
                function = {
                    "type": "no-info",
                    "function": partial(_let_by, model.model_fields[name].annotation),
                }
                holder["schema"] = {"type": "function-wrap", "function": function, "schema": holder["schema"]}
    elif "" in spared and schema.get("type") == "function-after" and _is_model(schema["schema"]):
        copy["function"] = {"type": "no-info", "function": lambda settings: settings}
    return copy


def _is_model(schema: dict[str, Any]) -> bool:
    return schema["type"] == "model" or ("schema" in schema and _is_model(schema["schema"]))


def _let_by(annotation: Any, value: Any, validate: Any) -> Any:
    """Validate a value. One with a placeholder that fails is taken as it is, as a secret if it was one."""
    try:
        return validate(value)
    except ValueError:
        if isinstance(value, dict) or not variables.holds_placeholder(repr(value)):
            raise
    secrets = [it for it in (annotation, *get_args(annotation)) if hasattr(it, "get_secret_value")]
    if not secrets:
        return value
    return secrets[0](value.encode() if secrets[0].__name__ == "SecretBytes" else value)
