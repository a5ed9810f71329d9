"""The grammar of headers: which columns of a table are parameters of one feature."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import NamedTuple, NoReturn

_LOW = "lo low lower lb lwr lowest lowerbound min minimum"
_HIGH = "hi high upper ub upr highest upperbound max maximum"
_ERROR = "err error unc uncertainty"


def _combine_with_error(sides: str, suffixes: str) -> str:
    """Return the keywords of a one-sided error, such as errlo, lowererror and err2."""
    pairs = [(error, side) for error in _ERROR.split() for side in sides.split()]
    keywords = [*(error + side for error, side in pairs), *(side + error for error, side in pairs)]
    return " ".join(keywords + [error + s for error in _ERROR.split() for s in suffixes.split()])


_KEYWORDS_BY_ROLE = {
    "low": _LOW,
    "high": _HIGH,
    "middle": "mid middle median med mode likely mean avg average centre center value estimate",
    "error": f"{_ERROR} tol tolerance pm ±",
    "normal": "sd std stdev stddev sigma se sem stderr stderror",
    "upper_error": _combine_with_error("hi high upper up max plus", "1 p pos"),
    "lower_error": _combine_with_error("lo low lower down min minus", "2 m neg"),
}
_ROLE_BY_KEYWORD = {
    keyword: role for role, keywords in _KEYWORDS_BY_ROLE.items() for keyword in keywords.split()
}
# The roles of each kind's columns, in the order of its parameters and from the most specific kind.
_ROLES_BY_KIND = {
    "asymmetric": ("middle", "upper_error", "lower_error"),
    "zigzag": ("low", "middle", "high"),
    "interval": ("low", "high"),
    "error": ("middle", "error"),
    "normal": ("middle", "normal"),
}
# A longer header is a plain name, which bounds the cost of parsing it.
_MAX_HEADER_LENGTH = 200
_SEPARATOR = r"[ _.\-:()\[\]{}]"
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+|±")
# Tmin, xmax and the Exoplanet Archive's pl_radeerr1 have no word boundary.
_AFFIX = re.compile(r"^(?:min|max)|(?:min|max|err[12])$", re.IGNORECASE)


class ColumnGroup(NamedTuple):
    """A feature's name, its kind and its columns in the order of the kind's parameters."""

    name: str
    kind: str
    columns: tuple[str, ...]


class _ParsedHeader(NamedTuple):
    """One interpretation of a header as a role keyword and a feature name."""

    header: str
    role: str
    keyword: str
    name: str


type _Group = list[_ParsedHeader]


def _normalize_name(name: str) -> str:
    """Casefold ``name`` and remove separators, except between digits: x1_1 differs from x11."""
    name = re.sub(rf"(?<=\d){_SEPARATOR}++(?=\d)", "\0", name)
    return re.sub(_SEPARATOR, "", name).casefold()


def _parse_header(header: str, headers: Collection[str]) -> Iterator[_ParsedHeader]:
    yield _ParsedHeader(header, "middle", "", header)
    if len(header) > _MAX_HEADER_LENGTH:
        return
    # VizieR writes e_x for the error, or e_x and E_x for the lower and the upper one.
    if header[:2] in ("e_", "E_"):
        is_paired = header[0].swapcase() + header[1:] in headers
        role = {"e": "lower_error", "E": "upper_error"}[header[0]] if is_paired else "error"
        yield _ParsedHeader(header, role, "e", header[2:])
    words = [match.span() for match in _WORD.finditer(header)]
    phrases = [(first[0], second[1]) for first, second in pairwise(words)]
    affixes = [match.span() for match in _AFFIX.finditer(header)]
    seen: set[tuple[str, int]] = set()
    for start, end in phrases + affixes + words:
        keyword = _normalize_name(header[start:end])
        role = _ROLE_BY_KEYWORD.get(keyword, "")
        # "lower" adds nothing to "lower bound".
        if role and (role, start) not in seen:
            seen.add((role, start))
            prefix, suffix = header[:start], header[end:]
            if prefix[-1:] + suffix[:1] in ("()", "[]", "{}"):
                prefix, suffix = prefix[:-1], suffix[1:]
            name = (prefix.rstrip(" _.-:") + suffix).strip(" _.-:")
            yield _ParsedHeader(header, role, keyword, name)


def _find_kind(group: _Group) -> str | None:
    # A column named only "error" is not the error of another column.
    roles = {p.role for p in group if p.name or p.role in _ROLES_BY_KIND["zigzag"]}
    return next((kind for kind, needed in _ROLES_BY_KIND.items() if roles >= {*needed}), None)


def _select_members(group: _Group, kind: str) -> _Group:
    """Return a column for each role. lo and hi outrank min and max, and a median outranks x."""

    def get_rank(parsed: _ParsedHeader) -> tuple[bool, bool]:
        is_preferred = parsed.keyword in ("mid", "middle", "median", "med")
        return parsed.keyword.startswith(("min", "max")), not is_preferred

    return [min((p for p in group if p.role == r), key=get_rank) for r in _ROLES_BY_KIND[kind]]


def _get_precedence(group: _Group) -> int:
    """Return a sort key under which min_t_lo pairs with min_t_hi rather than with max_t_lo."""
    kind = _find_kind(group)
    if kind not in ("interval", "zigzag"):
        return 0 if kind == "asymmetric" else 3
    return 1 + _select_members(group, kind)[0].keyword.startswith("min")


def raise_ambiguous_pairing(
    headers: Collection[str], guess: ColumnGroup, cause: str = "in more than one way"
) -> NoReturn:
    name = guess.name if guess.name not in {*headers} - {*guess.columns} else f"{guess.name}_range"
    unused = [header for header in headers if header not in guess.columns]
    paired = {name: (guess.kind, *guess.columns)} | dict.fromkeys(unused, "number")
    raise ValueError(
        f"ambiguous pairing: columns {list(headers)} can be parsed {cause}. Rename them, or pass "
        f"columns={paired} or columns={dict.fromkeys(headers, 'number')}."
    )


def _group_headers(headers: Collection[str], text_columns: Collection[str]) -> Iterator[_Group]:
    """Yield the groups of parsed headers that share a name and form a feature."""
    groups_by_key, header_set = defaultdict(list), set(headers)
    for header in headers:
        for parsed in _parse_header(header, header_set):
            if header not in text_columns or parsed.role in ("low", "high"):
                groups_by_key[_normalize_name(parsed.name)].append(parsed)
    for group in groups_by_key.values():
        # T_lo and T_hi are a different feature from t_lo and t_hi.
        names = dict.fromkeys(parsed.name for parsed in group)
        subgroups = [[parsed for parsed in group if parsed.name == name] for name in names]
        for subgroup in subgroups if all(map(_find_kind, subgroups)) else [group]:
            has_numbers = any(p.role != "middle" and p.header not in text_columns for p in subgroup)
            if has_numbers and _find_kind(subgroup):
                yield subgroup


def find_grouped_headers(headers: Collection[str]) -> list[str]:
    """Return the headers of the first feature that spans several columns, if there is one."""
    return [parsed.header for parsed in next(_group_headers(headers, ()), [])]


def find_column_groups(
    headers: Collection[str], text_columns: Collection[str]
) -> list[ColumnGroup]:
    """Return the features that span several columns. ``text_columns`` are the non-numeric ones."""
    assignments: dict[str, tuple[int, ColumnGroup]] = {}
    for candidates in sorted(_group_headers(headers, text_columns), key=_get_precedence):
        precedence = _get_precedence(candidates)
        group = [p for p in candidates if assignments.get(p.header, [precedence])[0] == precedence]
        if not (kind := _find_kind(group)):
            continue
        members = _select_members(group, kind)
        columns = tuple(parsed.header for parsed in members)
        feature = ColumnGroup(members[0].name or "/".join(columns), kind, columns)
        roles = _ROLES_BY_KIND[kind]
        rivals = [p.header for p in group if p not in members and (p.name or p.role in roles)]
        rivals += [c for h in columns if h in assignments for c in assignments[h][1].columns]
        if rivals:
            raise_ambiguous_pairing(dict.fromkeys([*columns, *rivals]), feature)
        assignments |= dict.fromkeys(columns, (precedence, feature))
    return list(dict.fromkeys(feature for _, feature in assignments.values()))


def find_rsda_groups(headers: list[str]) -> Iterator[ColumnGroup]:
    """Yield the intervals of R's RSDA, whose header ``$I;x;x`` a reader has made unique."""
    for marker, low, high in zip(headers, headers[1:], headers[2:], strict=False):
        is_repeated = high in (f"{low}.1", f"{low}_duplicated_0")
        if is_repeated and re.fullmatch(r"\$I((\.|_duplicated_)\d+)?", marker):
            yield ColumnGroup(marker, "drop", (marker,))
            yield ColumnGroup(low, "interval", (low, high))


def find_numbered_pairs(headers: Collection[str]) -> Iterator[ColumnGroup]:
    """Yield pairs x.1 and x.2, R's names for matrix columns, which may or may not be bounds."""
    for header in headers:
        name = header.removesuffix(".1")
        is_pair = name not in headers and f"{name}.3" not in headers
        if is_pair and f"{name}.2" in headers:
            yield ColumnGroup(name, "interval", (header, f"{name}.2"))
