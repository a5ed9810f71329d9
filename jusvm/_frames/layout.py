"""Schema inference: the features of the ``columns`` mapping, then those inferred from the table."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from itertools import starmap
from typing import Any

import numpy as np

from .._core import headers
from . import categories
from .column import Column
from .feature import Feature
from .table import Table, normalize_header

# The valid numbers of source columns for each kind.
_ARITY_BY_KIND = {
    "number": (1,),
    "interval": (1, 2),
    "zigzag": (1, 3),
    "error": (2,),
    "asymmetric": (3,),
    "normal": (2,),
    "lognormal": (2,),
    "category": (1,),
    "drop": (1,),
}


def find_features(table: Table, mapping: Mapping[Any, Any] | None) -> list[Feature]:
    """Assign every column to a feature, and return the features in order of first appearance."""
    features = list(_parse_mapping(table, {} if mapping is None else mapping))

    def get_unassigned_columns() -> list[str]:
        assigned_columns = {name for feature in features for name in feature.columns}
        return [name for name in table if name not in assigned_columns]

    features += _check_csv_artifacts(table, get_unassigned_columns())
    features += starmap(Feature, headers.find_rsda_groups(get_unassigned_columns()))
    text_columns = {name for name in get_unassigned_columns() if table[name].is_text}
    features += starmap(Feature, headers.find_column_groups(get_unassigned_columns(), text_columns))
    ungrouped_columns = get_unassigned_columns()
    categories.check_inferred_categories(
        [table[name] for name in ungrouped_columns if name in text_columns]
    )
    for pair in headers.find_numbered_pairs(
        dict.fromkeys(name for name in ungrouped_columns if name not in text_columns)
    ):
        low, high = table[pair.columns[0]].points[0], table[pair.columns[1]].points[2]
        if np.sum(low < high) > 9 * np.sum(low > high):
            headers.raise_ambiguous_pairing(pair.columns, pair, "as bounds, or as two numbers")
    for name in ungrouped_columns:
        kind = "category" if name in text_columns else table[name].kind
        features.append(Feature(name, kind, (name,)))

    features = [feature for feature in features if feature.kind != "drop"]
    if not features:
        raise ValueError("X has no columns to encode")
    index_by_name = {name: index for index, name in enumerate(table)}
    return sorted(
        features, key=lambda feature: min(index_by_name[name] for name in feature.columns)
    )


def list_output_names(features: Sequence[Feature]) -> list[str]:
    indicator_names = [f"{f.name} is missing" for f in features if f.has_indicator]
    return [name for feature in features for name in feature.output_names] + indicator_names


def check_unique_names(features: list[Feature]) -> None:
    counts = Counter(list_output_names(features))
    for name, count in counts.items():
        if count > 1:
            sources = [feature.columns for feature in features if name in feature.output_names]
            raise ValueError(
                f"two features would be named {name!r}, from columns {sources}. "
                "Rename a column, or give one feature another name in columns=."
            )


def _parse_mapping(table: Table, mapping: Mapping[Any, Any]) -> Iterator[Feature]:
    if not isinstance(mapping, Mapping):
        raise ValueError(f"columns must be a dict such as {{'id': 'drop'}}; got {mapping!r}")
    for key, entry in mapping.items():
        kind, *sources = entry if isinstance(entry, tuple | list) and entry else (entry, key)
        if not isinstance(kind, str) or kind not in _ARITY_BY_KIND:
            raise ValueError(
                f"columns[{key!r}] must be a kind, or a kind and then its columns, such as "
                f"('interval', 'from', 'to'); got {entry!r}. "
                f"The kinds are {list(_ARITY_BY_KIND)}."
            )
        if len(sources) not in _ARITY_BY_KIND[kind]:
            raise ValueError(
                f"columns[{key!r}]: the kind {kind!r} must be followed by "
                f"{' or '.join(map(str, _ARITY_BY_KIND[kind]))} column name(s); got {entry!r}"
            )
        names = tuple(normalize_header(s if isinstance(s, Hashable) else str(s)) for s in sources)
        for name in names:
            if name not in table:
                raise ValueError(
                    f"columns[{key!r}] names the column {name!r}, which is not in X. "
                    f"The closest matches are {get_close_matches(name[:200], table, cutoff=0)}."
                )
        if len(names) > 1 or kind in ("category", "drop"):
            yield Feature(normalize_header(key), kind, names)
        else:
            # The kinds of one column are listed from the least general.
            kind = max(kind, table[names[0]].kind, key=list(_ARITY_BY_KIND).index)
            yield Feature(normalize_header(key), kind, names)


def _check_csv_artifacts(table: Table, names: list[str]) -> Iterator[Feature]:
    """Drop the empty columns that trailing delimiters create, and raise for other CSV artifacts."""
    for name in names:
        if len(table) == 1 and _is_unsplit_line(table[name]):
            raise ValueError(
                f"X has the single column {name[:60]!r}, which looks like an unsplit line. "
                "Pass the file's delimiter to its reader, as sep= in pandas, or rename the column."
            )
        if re.fullmatch(r"(Unnamed: \d+|_duplicated_\d+|__index_level_\d+__)?", name):
            if any(categories.read_labels(table[name])):
                raise ValueError(
                    f"column {name!r} has no header. If it is a saved index, read the file with "
                    "index_col=0 in pandas; if a title precedes the header, skip its rows. "
                    f"Otherwise name it, or pass columns={{{name!r}: 'drop'}}."
                )
            yield Feature(name, "drop", (name,))


def _is_unsplit_line(column: Column) -> bool:
    """Whether the header contains delimiters. A comma counts only if every cell also has one."""
    name = str(column.label).strip()
    if re.search('[;|\t]|" "', name):
        return True
    return "," in name and column.is_text and all("," in str(c) for c in column.factorized[1][:-1])
