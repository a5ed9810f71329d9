"""Run the methods that the cache lacks, and print the results as Markdown."""

import argparse
import json
import sys
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold, cross_validate

from ..report import OUTPUT_DIRECTORY, print_table
from .methods import ALL_METHODS, BASELINES, CALIBRATED_SVC, METHODS, PLAIN_SVC, Method
from .tables import TABLES, Table

OUTER_FOLD_COUNT = 5
LARGE_ROW_COUNT = 300
ERROR_RATES = (0.02, 0.05, 0.1, 0.2)
MIN_DECIDED_SHARE = 0.2
SPLITS = ("design", "held-out")


def score_fold(classifier: Any, x: Any, labels: np.ndarray) -> dict[str, float]:
    """Return the accuracy, and the shares of rows decided and misclassified at each error rate."""
    scores = {"accuracy": classifier.score(x, labels)}
    for rate in ERROR_RATES if hasattr(classifier, "predict_or_abstain") else ():
        predicted = classifier.predict_or_abstain(x, rate)
        is_decided = pd.notna(predicted)
        scores[f"decided_{rate}"] = is_decided.mean()
        scores[f"wrong_{rate}"] = (is_decided & (predicted != labels)).mean()
    return scores


def measure_folds(method: Method, table: Table) -> dict[str, list[float]]:
    folds = StratifiedKFold(OUTER_FOLD_COUNT, shuffle=True, random_state=0)
    classifier, x = method.make_classifier(), method.get_features(table)
    results = cross_validate(
        classifier, x, table.labels, cv=folds, scoring=score_fold, error_score="raise"
    )
    return {k.removeprefix("test_"): v.tolist() for k, v in results.items() if "test_" in k}


def get_cache_path(cache_directory: Path, table_name: str, method_name: str) -> Path:
    return cache_directory / table_name / f"{method_name.lower().replace(' ', '_')}.json"


def write_scores(path: Path, scores: dict[str, list[float]]) -> None:
    """Write atomically, so that another process can report while this one runs."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(".tmp")
    temporary_path.write_text(json.dumps(scores))
    temporary_path.replace(path)


def read_means(
    cache_directory: Path, table_names: list[str], method_names: Iterable[str], score: str
) -> pd.DataFrame:
    """Return a row for each table and a column for each method, with NaN where none is cached."""
    means = pd.DataFrame(index=table_names, columns=list(method_names), dtype=float)
    for table_name, method_name in product(table_names, means.columns):
        if (path := get_cache_path(cache_directory, table_name, method_name)).exists():
            means.loc[table_name, method_name] = np.mean(json.loads(path.read_text())[score])
    return means


def print_abstention_report(cache_directory: Path, table_names: list[str]) -> None:
    """The worst table is among those that decide enough rows to estimate their error."""
    rows = []
    for rate, method in product(ERROR_RATES, ("AutoSVC", CALIBRATED_SVC)):
        decided, wrong = (
            read_means(cache_directory, table_names, [method], f"{score}_{rate}")[method]
            for score in ("decided", "wrong")
        )
        worst = (wrong / decided)[decided >= MIN_DECIDED_SHARE].max()
        values = pd.Series([decided.mean(skipna=False), wrong.mean() / decided.mean(), worst])
        rows.append([rate, method, *format_values(values, ".3f")])
    header = ["`error_rate`", "Method", "Share decided", "Error among them", "Worst table's error"]
    print_table(f"Abstention on {len(table_names)} large tables", header, rows)


def compute_measures(accuracies: pd.DataFrame, metadata: pd.DataFrame) -> dict[str, pd.Series]:
    """Return each method's differences in accuracy, NaN if one of the results needed is absent."""
    baselines = accuracies[list(BASELINES)]
    means = accuracies.mean(skipna=False)
    over_best = accuracies.sub(baselines.max(axis=1, skipna=False), axis=0)
    over_svc = accuracies.sub(accuracies[PLAIN_SVC], axis=0)
    is_large = metadata["rows"] >= LARGE_ROW_COUNT
    is_noisy, is_exact = (metadata["kind"] == kind for kind in ("noise", "exact"))
    return {
        "mean over the best single baseline": means - means[list(BASELINES)].max(skipna=False),
        f"worst table of {LARGE_ROW_COUNT} rows or more, over its best baseline": (
            over_best[is_large].min(skipna=False)
        ),
        "tables with added noise, over SVC on the values": over_svc[is_noisy].mean(skipna=False),
        "exact tables, over SVC": over_svc[is_exact].mean(skipna=False),
    }


def format_values(values: pd.Series, format_spec: str) -> list[str]:
    return ["" if pd.isna(value) else format(value, format_spec) for value in values]


def print_report(accuracies: pd.DataFrame, metadata: pd.DataFrame) -> None:
    rows = [
        [name, *metadata.loc[name], *format_values(values, ".3f")]
        for name, values in accuracies.iterrows()
    ]
    rows.append(["mean", "", "", "", *format_values(accuracies.mean(skipna=False), ".3f")])
    header = ["Table", "Kind", "Split", "Rows", *accuracies]
    print_table(f"Accuracy, as the mean over {OUTER_FOLD_COUNT} outer folds", header, rows)
    subsets = dict(list(metadata.groupby("split")))
    for name, subset in (subsets | ({"all": metadata} if len(subsets) > 1 else {})).items():
        measures = compute_measures(accuracies.loc[subset.index], subset)
        rows = [[measure, *format_values(values, "+.3f")] for measure, values in measures.items()]
        print_table(f"Differences in accuracy on {name} tables", ["Measure", *accuracies], rows)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m experiments.accuracy", description=__doc__)
    parser.add_argument("tables", nargs="*", choices=TABLES, metavar="table", help="default: all")
    parser.add_argument("--split", choices=SPLITS, help="use only the tables of this split")
    parser.add_argument(
        "--methods",
        nargs="*",
        choices=ALL_METHODS,
        default=list(ALL_METHODS),
        help="the methods to run (default: all); with no names, only print the cached results",
    )
    parser.add_argument("--rerun", action="store_true", help="replace those methods' results")
    parser.add_argument("--cache-directory", type=Path, default=OUTPUT_DIRECTORY / "accuracy")
    arguments = parser.parse_args()
    names = arguments.tables or TABLES
    arguments.tables = [name for name in names if arguments.split in (None, TABLES[name].split)]
    if not arguments.tables:
        parser.error(f"none of the tables {names} is in the split {arguments.split!r}")
    return arguments


def main() -> None:
    arguments, metadata = parse_arguments(), {}
    for table_name in arguments.tables:
        source = TABLES[table_name]
        table = source.load()
        metadata[table_name] = source.kind, source.split, len(table.labels)
        for method_name in arguments.methods:
            path = get_cache_path(arguments.cache_directory, table_name, method_name)
            is_compared = method_name in METHODS or len(table.labels) >= LARGE_ROW_COUNT
            if is_compared and (arguments.rerun or not path.exists()):
                print(f"Running {method_name} on {table_name}", file=sys.stderr)
                write_scores(path, measure_folds(ALL_METHODS[method_name], table))
        # Each compilation keeps memory mappings, of which a process has a limited number.
        jax.clear_caches()
    print_report(
        read_means(arguments.cache_directory, list(metadata), METHODS, "accuracy"),
        pd.DataFrame.from_dict(metadata, "index", columns=["kind", "split", "rows"]),
    )
    large_tables = [name for name, (_, _, rows) in metadata.items() if rows >= LARGE_ROW_COUNT]
    print_abstention_report(arguments.cache_directory, large_tables)


if __name__ == "__main__":
    main()
