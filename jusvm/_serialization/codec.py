"""Objects as a JSON header and NumPy arrays, with no pickle."""

import dataclasses
import inspect
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from .._core.extras import needs_extra
from .._core.solution import Status
from .migrations import migrate_format_1
from .schema import SCHEMAS, check_fields, get_class, get_tag

# scikit-learn may rename its private attributes, which must not change the format.
_FIELD_NAMES = {"_metadata_request": "metadata_request"}


class MissingCodeError(Exception):
    """The file names a class or function that only the user has."""


def serialize(value: Any, arrays: dict[str, Any], path: str, is_parameter: bool = False) -> Any:
    """Describe a value in JSON, moving its arrays to ``arrays``. ``path`` names it in errors."""

    def serialize_items(items: Iterable[Any]) -> list[Any]:
        return [serialize(v, arrays, f"{path}[{i}]", is_parameter) for i, v in enumerate(items)]

    def serialize_fields(fields: dict[str, Any], parameters: Iterable[str] = ()) -> dict[str, Any]:
        return {
            name: serialize(field, arrays, f"{path}.{name}", is_parameter or name in parameters)
            for name, field in fields.items()
        }

    cls = type(value)
    if isinstance(value, Status):
        return {"status": value.name}
    if eqx.is_array(value) or isinstance(value, np.generic):
        array = np.asarray(value)
        if array.dtype == object:
            return {"objects": serialize_items(array.flat), "shape": array.shape}
        if isinstance(array.dtype, np.dtypes.StringDType):
            missing = [array.dtype.na_object] if hasattr(array.dtype, "na_object") else []
            return {"strings": serialize_items([array.astype(object), *missing])}
        # NumPy's files have no name for an extension dtype, such as bfloat16.
        extension = {"dtype": array.dtype.name} if array.dtype.isbuiltin == 2 else {}
        arrays[key := str(len(arrays))] = array.view(f"u{array.itemsize}") if extension else array
        return {"scalar" if isinstance(value, np.generic) else "array": key} | extension
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        return {"list" if isinstance(value, list) else "tuple": serialize_items(value)}
    if isinstance(value, dict):
        return {"dict": serialize_items(value.items())}
    if isinstance(value, jax.tree_util.Partial):
        return {"partial": serialize_items([value.func, value.args, value.keywords])}
    if tag := get_tag(cls):
        parameters = value.get_params(deep=False) if hasattr(value, "get_params") else ()
        fields, user_attributes = _split_attributes(tag, vars(value))
        check_fields(tag, fields)
        node = {"class": tag, "fields": serialize_fields(fields, parameters)}
        return node | ({"attributes": serialize_fields(user_attributes)} if user_attributes else {})
    if cls.__module__.startswith("sklearn.") and cls.__name__ == "MetadataRequest":
        methods = {k: v.requests for k, v in vars(value).items() if hasattr(v, "requests")}
        return {"metadata_requests": serialize_fields(methods)}
    if is_parameter and cls.__module__.startswith("sklearn.") and hasattr(value, "get_params"):
        # A scorer is only a template for clones, so the parameters that were set are all of it.
        defaults = inspect.signature(cls).parameters
        named = value.get_params(deep=False)
        chosen = {k: v for k, v in named.items() if repr(v) != repr(defaults[k].default)}
        return {"sklearn": cls.__name__, "parameters": serialize_fields(chosen)}
    if callable(value) and hasattr(value, "__name__") and not isinstance(value, eqx.Module):
        return {"custom": value.__name__}
    if dataclasses.is_dataclass(value) or (is_parameter and hasattr(value, "get_params")):
        return {"custom": cls.__name__, "fields": serialize_fields(vars(value))}
    raise TypeError(
        f"Cannot serialize `{path}` of type {cls.__name__}; expected a jusvm model, solution or "
        "estimator."
    )


def _split_attributes(
    tag: str, attributes: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the fields of the schema, and the attributes that a user has added."""
    named = {_FIELD_NAMES.get(name, name): value for name, value in attributes.items()}
    types = SCHEMAS[tag].get_field_types()
    return {k: v for k, v in named.items() if k in types}, {
        k: v for k, v in named.items() if k not in types
    }


class Deserializer(NamedTuple):
    """A file's format and arrays, and the user's classes and functions by name."""

    format: int
    arrays: dict[str, Any]
    supplied: dict[str, Any]

    def deserialize(self, node: Any) -> Any:
        match node:
            case None | bool() | int() | float() | str():
                return node
            case {"status": name}:
                return Status[name]
            case {"dtype": name, **entry}:
                return self.deserialize(entry).view(jnp.dtype(name))
            case {"strings": parts}:
                items, *missing = self._read_items(parts)
                options = {"na_object": missing[0]} if missing else {}
                return items.astype(np.dtypes.StringDType(**options))
            case {"metadata_requests": methods}:
                return _deserialize_metadata_request(self._read_fields(methods))
            case {"array": key}:
                return self.arrays[key]
            case {"scalar": key}:
                return self.arrays[key][()]
            case {"objects": items, "shape": shape}:
                return np.fromiter(self._read_items(items), object).reshape(shape)
            case {"list": items}:
                return self._read_items(items)
            case {"tuple": items}:
                return tuple(self._read_items(items))
            case {"dict": items}:
                return dict(self._read_items(items))
            case {"partial": parts}:
                function, args, keywords = self._read_items(parts)
                return jax.tree_util.Partial(function, *args, **keywords)
            case {"class": name, "fields": named}:
                attributes = self._read_fields(node.get("attributes", {}))
                return self._read_instance(name, self._read_fields(named), attributes)
            case {"sklearn": name, "parameters": named}:
                return _deserialize_scorer(name, self._read_fields(named))
            case {"custom": name} if name not in self.supplied:
                raise MissingCodeError(name)
            case {"custom": name, "fields": named}:
                return _make_instance(self.supplied[name], self._read_fields(named))
            case {"custom": name}:
                return self.supplied[name]
        raise ValueError(f"the header has the unknown entry {node!r:.60}")

    def _read_items(self, nodes: Iterable[Any]) -> list[Any]:
        return [self.deserialize(node) for node in nodes]

    def _read_fields(self, nodes: dict[str, Any]) -> dict[str, Any]:
        return {name: self.deserialize(node) for name, node in dict(nodes).items()}

    def _read_instance(self, tag: str, fields: dict[str, Any], attributes: dict[str, Any]) -> Any:
        if self.format == 1:
            tag, migrated = migrate_format_1(tag, fields)
            fields, attributes = _split_attributes(tag, migrated)
        check_fields(tag, fields)
        attribute_names = {field: attribute for attribute, field in _FIELD_NAMES.items()}
        named = {attribute_names.get(name, name): value for name, value in fields.items()}
        return _make_instance(get_class(tag), attributes | named)


def _make_instance(cls: type, attributes: dict[str, Any]) -> Any:
    instance: Any = object.__new__(cls)
    vars(instance).update(attributes)
    return instance


def _deserialize_metadata_request(methods: dict[str, dict[str, Any]]) -> Any:
    with needs_extra("estimators"):
        from sklearn.utils.metadata_routing import MetadataRequest
    request = MetadataRequest(owner="a loaded jusvm estimator")
    for method, aliases in methods.items():
        for parameter, alias in aliases.items():
            getattr(request, method).add_request(param=parameter, alias=alias)
    return request


def _deserialize_scorer(name: str, parameters: dict[str, Any]) -> Any:
    """Rebuild a scikit-learn object. What its later releases drop must not lock a model away."""
    with needs_extra("estimators"):
        from sklearn.utils import all_estimators
    cls = dict(all_estimators()).get(name)
    known = inspect.signature(cls).parameters if cls else {}
    dropped = {k: v for k, v in parameters.items() if k not in known}
    if dropped or not cls:
        settings = ", ".join(f"{k}={v!r}" for k, v in dropped.items())
        warnings.warn(
            f"This scikit-learn has no {name}({settings}), which the saved scorer used. The model "
            "predicts as before, but set its scorer again before you refit it.",
            stacklevel=2,
        )
    return cls(**{k: v for k, v in parameters.items() if k in known}) if cls else None
