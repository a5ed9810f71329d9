"""The manual's examples and their outputs, its reference pages, and the optional imports.

A ``text`` block directly after a ``python`` block shows everything that the latter prints.
"""

import os
import pkgutil
import re
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest

import jusvm

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\s*^```text\n(.*?)^```)?", re.M | re.S)
DECIMAL = re.compile(r"-?\d+\.\d*(?:e[-+]?\d+)?")
TOKEN = re.compile(rf"{DECIMAL.pattern}|\w+|\S")
PAGES = {
    path.relative_to(ROOT).as_posix(): text
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if EXAMPLE.search(text := path.read_text("utf-8"))
}


def run_examples(sources, working_directory):
    """Run the blocks in order in one new process, and return the output of each."""
    script = "\nprint(end='\\f')\n".join(sources)
    search_path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    output = subprocess.check_output(
        [sys.executable, "-X", "utf8", "-W", "error::UserWarning", "-c", script],
        cwd=working_directory,
        env=os.environ | {"PYTHONPATH": search_path},
        encoding="utf-8",
    )
    return output.split("\f")


def match_token(actual, expected):
    """Allow decimals to differ by one unit in the last digit, and by at most 0.001."""
    if not (DECIMAL.fullmatch(actual) and DECIMAL.fullmatch(expected)):
        return actual == expected
    actual, expected = Decimal(actual), Decimal(expected)
    # NumPy drops trailing zeros, so a short decimal such as 0.5 does not imply a low precision.
    exponent = min(actual.as_tuple().exponent, expected.as_tuple().exponent, -3)
    return abs(actual - expected) <= Decimal(10) ** exponent


def match_output(actual, expected):
    """Compare tokens, ignoring the whitespace with which NumPy aligns them."""
    actual, expected = TOKEN.findall(actual), TOKEN.findall(expected)
    return len(actual) == len(expected) and all(map(match_token, actual, expected))


def check_page(text, working_directory):
    sources, expected_outputs = zip(*EXAMPLE.findall(text), strict=True)
    actual_outputs = run_examples(sources, working_directory)
    mismatches = [
        f"Example {number} prints:\n{actual}\nThe page shows:\n{expected}"
        for number, (actual, expected) in enumerate(
            zip(actual_outputs, expected_outputs, strict=True), start=1
        )
        if not match_output(actual, expected)
    ]
    assert not mismatches, "\n".join(mismatches)


@pytest.mark.parametrize("page", PAGES)
def test_examples_print_documented_output(page, tmp_path):
    check_page(PAGES[page], tmp_path)


@pytest.mark.parametrize(
    "incorrect_example",
    [
        "```python\nprint(x)\n```\n\n```text\n0.252\n```\n",
        "```python\nprint(x)\n```\n",
        "```python\npass\n```\n\n```text\n0.25\n```\n",
    ],
    ids=["wrong_value", "undocumented_output", "missing_output"],
)
def test_check_page_rejects_incorrect_output(incorrect_example, tmp_path):
    correct_example = "```python\nx = 0.25\nprint(x)\n```\n\n```text\n0.25\n```\n"
    check_page(correct_example, tmp_path)
    with pytest.raises(AssertionError, match=r"^Example 2 prints"):
        check_page(correct_example + incorrect_example, tmp_path)


@pytest.mark.parametrize(
    ("actual", "expected", "is_match"),
    [
        ("[0.999 0.124]", "[1.    0.123]", True),
        ("[-0.  1.]", "[0. 1.]", True),
        ("0.125", "0.123", False),
        ("0.12347", "0.12345", False),
        ("{'C': 0.2}", "{'C': 0.1}", False),
        ("1.0e-04", "1.0e-05", False),
        ("(2, 5)", "(2, 4)", False),
        ("[1 1]", "[-1 1]", False),
        ("[11]", "[1 1]", False),
        ("nan", "0.5", False),
        ("['benign']", "['malignant']", False),
    ],
)
def test_match_output_tolerates_only_last_digit_rounding(actual, expected, is_match):
    assert match_output(actual, expected) == is_match


def test_reference_has_page_for_each_public_module():
    modules = [f"jusvm.{module.name}" for module in pkgutil.iter_modules(jusvm.__path__)]
    expected = {"jusvm", *(name for name in modules if "._" not in name)}
    pages = "".join(path.read_text("utf-8") for path in ROOT.glob("docs/reference/*.md"))
    assert set(re.findall(r"^::: (\S+)", pages, re.M)) == expected


def test_core_imports_without_extras_and_import_error_names_missing_extra():
    script = """
import importlib, sys
sys.modules.update(dict.fromkeys(["sklearn", "pandas", "matplotlib"]))
import jusvm
for module, extra in ("estimators", "estimators"), ("frames", "estimators"), ("plot", "plot"):
    try:
        importlib.import_module(f"jusvm.{module}")
    except ImportError as error:
        assert f".[{extra}]" in str(error), error
    else:
        raise AssertionError(module)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
