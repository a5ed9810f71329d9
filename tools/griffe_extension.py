"""Add to the reference pages what Griffe's static analysis of the source does not find."""

import enum
import inspect
import pkgutil
import re
from collections.abc import Callable
from typing import Any

import griffe

# A name in single backticks. Double backticks mark a literal, and a bracket an existing link.
CROSS_REFERENCE = re.compile(r"(?<![`\[])`([\w.]+)`(?!`)")
SPHINX_ROLE = re.compile(r":\w+:`([^`<]+?)(?: <[^`]*>)?`")


class CompleteReference(griffe.Extension):
    """Complete every name that a public module exports. This imports the package."""

    def on_package(self, *, pkg: griffe.Module, **kwargs: Any) -> None:
        modules = [pkg, *(module for module in pkg.modules.values() if not module.is_private)]
        modules = [module for module in modules if not module.is_alias]
        exports = [module[name] for module in modules for name in module.exports or ()]
        exports = [export for export in exports if not export.is_module]
        # Where two modules export one name, the top-level module has priority.
        paths = {key: item.path for item in reversed(exports) for key in (item.name, item.path)}
        for export in exports:
            target = export.final_target if export.is_alias else export
            if target.is_class:
                complete_class(target, pkgutil.resolve_name(export.path))
            members = target.all_members.values() if target.is_class else ()
            for item in target, *members:
                if item.docstring:
                    link_cross_references(item.docstring, paths)
                    annotate_grouped_parameters(item)


def complete_class(documented: griffe.Class, runtime: type) -> None:
    """Add enum messages, generated constructors, external methods and inherited docstrings."""
    if issubclass(runtime, enum.Enum):
        for value in runtime:
            member = documented[value.name]
            text = f"Code {value.value}. {getattr(value, 'message', '')}"
            member.docstring = griffe.Docstring(text, parent=member)
        return
    for name, method in inspect.getmembers(runtime, inspect.isfunction):
        member = documented.all_members.get(name)
        if name == "__init__" and not inspect.isabstract(runtime):
            # Equinox generates a constructor from the fields.
            names = [parameter.name for parameter in member.parameters] if member else None
            if names != list(inspect.signature(method).parameters):
                documented.set_member(name, make_function(name, method))
        elif name.startswith("_"):
            continue
        elif member is None:
            # Inherited from scikit-learn, whose docstrings are reStructuredText after the summary.
            summary = (inspect.getdoc(method) or "").partition("\n\n")[0]
            summary = SPHINX_ROLE.sub(r"\1", summary)
            documented.set_member(name, make_function(name, method, summary))
        elif member.docstring is None and (inherited := inspect.getdoc(method)):
            member.docstring = griffe.Docstring(inherited, parent=member, parser="numpy")


def make_function(name: str, method: Callable, summary: str = "") -> griffe.Function:
    parameters = [
        griffe.Parameter(
            parameter.name,
            kind=griffe.ParameterKind(parameter.kind.description),
            default=None if parameter.default is parameter.empty else repr(parameter.default),
        )
        for parameter in inspect.signature(method).parameters.values()
    ]
    docstring = griffe.Docstring(summary) if summary else None
    return griffe.Function(name, parameters=griffe.Parameters(*parameters), docstring=docstring)


def link_cross_references(docstring: griffe.Docstring, paths: dict[str, str]) -> None:
    docstring.value = CROSS_REFERENCE.sub(
        lambda match: f"[{match[0]}][{paths[match[1]]}]" if match[1] in paths else match[0],
        docstring.value,
    )


def annotate_grouped_parameters(item: griffe.Object | griffe.Alias) -> None:
    """Correct Griffe, which gives all names in ``x, y, C`` the type and default of the first."""
    for section in item.docstring.parsed:
        if section.kind is griffe.DocstringSectionKind.parameters:
            for entry in section.value:
                # Griffe only logs this mistake, which Zensical's strict mode does not count.
                if entry.name not in item.parameters:
                    raise ValueError(f"{item.path} documents an unknown parameter {entry.name!r}")
                parameter = item.parameters[entry.name]
                entry.annotation, entry.value = parameter.annotation, parameter.default
