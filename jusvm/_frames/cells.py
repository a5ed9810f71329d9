"""The grammar of cells: numbers, ranges, limits and estimates, each with an optional unit.

A cell is split into its numbers and a template, such as ``$#K - $#K``. A column has few distinct
templates, so each is parsed once and applied to all of its cells as arrays.
"""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .labels import MISSING_MARKERS, normalize_text

# "-" and "none" are valid labels, but denote a missing value in a numeric column.
_NUMERIC_MISSING_MARKERS = {m.lower() for m in MISSING_MARKERS} | {
    "-",
    "--",
    "–",
    "—",
    ".",
    "[]",
    "unknown",
}
# Every pattern that sees a whole cell is possessive, and the others see at most this many
# characters. So parsing takes linear time.
_MAX_TEMPLATE_LENGTH = 100

_END, _PLACEHOLDER, _GROUP_MARK = _CONTROLS = "\0\1\2"
_NUMBER = re.compile(
    r"(?=[\d.i])(?:(?<![^\W_])|(?<=to))"
    r"((?:\d++(?:\.(?!\.)\d*+)?|(?<!\.)\.\d++)(?:e[+-]?\d++)?|inf(?:inity)?\b)",
    re.IGNORECASE,
)
_THOUSANDS = re.compile(
    r"(?<![\d,.])([\[({][+-]?)?([1-9]\d{0,2}(?:,\d{3})++(?:\.\d++)?)(?!,?\d)([\])}])?"
)
_DOT_GROUP = re.compile(r"(?<=\d)(?<!\b0)\.(?=\d{3}\b)")
_SYNONYMS = [
    (re.compile(pattern, re.IGNORECASE), symbol)
    for pattern, symbol in [
        (r"\+/?-", "±"),
        (r"^(?:less than|fewer than|under|below|up to|at most)\b|≤|<=", "<"),
        (r"^(?:more than|greater than|over|above|at least)\b|≥|>=", ">"),
        (r"^(.*) (?:or|and) (?:less|fewer|under|below|younger)\b", r"<\1"),
        (r"^(.*) (?:or|and) (?:more|over|above|older|up)\b", r">\1"),
        (r"[−–—]|(?<=.)~|(?<!\.)\.\.(?!\.)|(?<![a-z])to(?![a-z])", "-"),
    ]
]
_CURRENCY = re.compile(r"[$€£¥₹]")
_UNIT_WORD = r"(?:[^\W\d_]|[%‰°/])++(?:(?<=[mt])[23]|\.)?"
_QUANTITY = re.compile(rf"#(\+(?!.*#))?( ?{_UNIT_WORD}(?: {_UNIT_WORD}){{0,2}})?( ?\([^#()]+\)$)?")
_MAGNITUDE = re.compile(r"(?:k|(?i: ?(?:thousand|million|billion)))\b")
# Without a currency, K and M may be kelvin and molar.
_MONEY_MAGNITUDE = re.compile(r" ?(?:k|thousand|m[mn]?|million|bn?|billion)\b", re.IGNORECASE)
_FACTOR_BY_INITIAL = {"k": 1e3, "t": 1e3, "m": 1e6, "b": 1e9}
_NUMERIC_PUNCTUATION = re.compile(r"[#\s.,;'’+\-±<>=~\[\]()]*#[#\s.,;'’+\-±<>=~\[\]()]*")


class _Form(NamedTuple):
    """A template without units or spaces, and its map from numbers to low, middle and high."""

    pattern: re.Pattern[str]
    kind: str
    get_points: Callable[..., tuple[Any, Any, Any]]


def _make_form(pattern: str, kind: str, get_points: Callable[..., tuple[Any, Any, Any]]) -> _Form:
    parts = {"#": "([-+]?)#", "«": r"[\[({]", "»": r"[\])}]"}
    return _Form(re.compile("".join(parts.get(c, c) for c in pattern)), kind, get_points)


_FORMS = [
    # Accounting notation writes -50 as (50), so that form is ambiguous and is not parsed.
    _make_form(r"#|[\[{]#[\]}]", "number", lambda x: (x, np.nan, x)),
    _make_form("#-#|«#[-,;]#»", "interval", lambda low, high: (low, np.nan, high)),
    _make_form("#±#|«#±#»|#«±#»", "interval", lambda x, error: (x - error, np.nan, x + error)),
    _make_form("<#", "interval", lambda high: (-np.inf, np.nan, high)),
    _make_form(r">#|#\+", "interval", lambda low: (low, np.nan, np.inf)),
    _make_form("«#,#,#»|«#;#;#»", "zigzag", lambda low, x, high: (low, x, high)),
    _make_form("#«#[-,;]#»", "zigzag", lambda x, low, high: (low, x, high)),
]


class CellFormat(NamedTuple):
    """What a template denotes.

    ``kind`` is a feature's kind, "missing", "text", or "malformed" for text that resembles a
    number. Each number is multiplied by its sign and magnitude, which is 0 where none is written.
    """

    kind: str
    unit: str = ""
    has_mixed_units: bool = False
    has_ambiguous_comma: bool = False
    form: _Form | None = None
    signs: tuple[float, ...] = ()
    magnitudes: tuple[float, ...] = ()


class ParsedCells(NamedTuple):
    """Each cell's index in ``formats``, and its low, middle and high point.

    A point that is not given is NaN, and an open end is infinite.
    """

    formats: list[CellFormat]
    format_indices: np.ndarray
    points: np.ndarray

    def get_mask(self, predicate: Callable[[CellFormat], Any]) -> np.ndarray:
        return np.array([bool(predicate(f)) for f in self.formats])[self.format_indices]


def parse_cells(cells: Sequence[Any]) -> ParsedCells:
    """Parse one or more cells, in time linear in their total length."""
    texts = list(map(str, cells))
    if any(map("".join(texts).__contains__, _CONTROLS)):
        texts = [re.sub(f"[{_CONTROLS}]", "\ufffd", text) for text in texts]
    text = _END.join(texts)
    if "€" in text:
        # €1.200 may have a thousands separator, so it is made malformed.
        text = _END.join(_DOT_GROUP.sub("'", cell) if "€" in cell else cell for cell in texts)
    if re.search(r",\d\d\d", text):
        text = _THOUSANDS.sub(_mark_thousands, text)
    parts = _NUMBER.split(text)
    numbers = np.fromiter(map(float, parts[1::2]), float)
    cell_templates = _PLACEHOLDER.join(parts[::2]).split(_END)
    format_indices, templates = pd.factorize(np.array(cell_templates, object))
    counts = np.array([template.count(_PLACEHOLDER) for template in templates])[format_indices]
    starts = np.cumsum(counts) - counts
    formats = list(map(_parse_template, templates))
    points = np.full((3, len(texts)), np.nan)
    order = np.argsort(format_indices, kind="stable")
    edges = np.cumsum([0, *np.bincount(format_indices)])
    for cell_format, start, end in zip(formats, edges, edges[1:], strict=False):
        if cell_format.form:
            rows = order[start:end]
            values = numbers[starts[rows] + np.arange(len(cell_format.signs))[:, None]]
            with np.errstate(all="ignore"):
                cell_points = cell_format.form.get_points(*_scale_numbers(values, cell_format))
            points[0, rows], points[1, rows], points[2, rows] = cell_points
    return ParsedCells(formats, format_indices, points)


def _mark_thousands(match: re.Match[str]) -> str:
    """Remove the separators of 1,200, except in [1,200], which is a pair."""
    opening, number, closing = match.groups("")
    if opening and closing:
        return _GROUP_MARK + match[0]
    return opening + _GROUP_MARK + number.replace(",", "") + closing


def _scale_numbers(values: np.ndarray, cell_format: CellFormat) -> np.ndarray:
    values = values * np.array(cell_format.signs)[:, None]
    if not any(cell_format.magnitudes):
        return values
    magnitudes = np.array(cell_format.magnitudes)[:, None]
    # A magnitude written once applies throughout, as in $20-40K, unless that reverses $500-2K.
    is_shared = (values[0] <= values[-1]) | (len(values) == 3)
    inherited = np.where(is_shared & (magnitudes[-1] > 0), magnitudes[-1], 1)
    return values * np.where(magnitudes > 0, magnitudes, inherited)


def _parse_template(template: str) -> CellFormat:
    text = normalize_text(template)
    if len(text) > _MAX_TEMPLATE_LENGTH:
        return CellFormat("text")
    if text.lower() in _NUMERIC_MISSING_MARKERS:
        return CellFormat("missing")
    if text.lower() in ("true", "false"):
        value = float(text.lower() == "true")
        return CellFormat("number", form=_make_form("", "number", lambda: (value, np.nan, value)))
    return (
        _parse_quantities(text) if _PLACEHOLDER in text and "#" not in text else CellFormat("text")
    )


@functools.lru_cache(1024)
def _parse_quantities(template: str) -> CellFormat:
    text = template.replace(_GROUP_MARK, "").replace(_PLACEHOLDER, "#")
    for pattern, symbol in _SYNONYMS:
        text = pattern.sub(symbol, text)
    currencies = dict.fromkeys(_CURRENCY.findall(text))
    text = _CURRENCY.sub("", text)
    quantities, magnitudes, suffixes = _QUANTITY.findall(text), [], dict[str, None]()
    for _, suffix, _ in quantities:
        match = (_MONEY_MAGNITUDE if currencies else _MAGNITUDE).match(suffix)
        magnitudes.append(_FACTOR_BY_INITIAL[match[0].strip()[0].lower()] if match else 0)
        if unit := suffix[match.end() if match else 0 :].strip(" ."):
            suffixes[_normalize_unit(unit)] = None
    text = _QUANTITY.sub(r"#\1", text)
    unit = " ".join([*currencies, *suffixes, quantities[-1][2].strip()]).strip()
    structure = text.replace(" ", "")
    for form in _FORMS:
        if (match := form.pattern.fullmatch(structure)) and "±-" not in structure:
            signs = tuple(-1.0 if s == "-" else 1.0 for s in match.groups() if s is not None)
            # 1,200 may have a decimal comma, and (1,200) may be an accountant's -1200.
            is_bare = not currencies and (
                form.kind == "number" or structure[0] + structure[-1] == "()"
            )
            return CellFormat(
                form.kind,
                unit,
                max(len(currencies), len(suffixes)) > 1,
                is_bare and _GROUP_MARK in template,
                form,
                signs,
                tuple(magnitudes),
            )
    return CellFormat("malformed" if _NUMERIC_PUNCTUATION.fullmatch(text) else "text", unit)


def _normalize_unit(unit: str) -> str:
    """Equate Years with year. A short symbol stays as it is: ms is not m, and mW is not MW."""
    words = (word.lower() if len(word) > 3 else word for word in unit.split())
    return " ".join(word.removesuffix("s") if len(word) > 2 else word for word in words)
