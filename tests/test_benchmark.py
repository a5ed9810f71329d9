"""The benchmark's table output, ADMM baseline and duality gap computation."""

import numpy as np
import pytest
from sklearn.svm import SVC

from experiments.benchmark import admm
from experiments.benchmark.__main__ import CPU_SECTIONS, PERFORMANCE_PAGE, gpu, replace_table
from experiments.benchmark.harness import HEADER

from .helpers import make_classification_data


@pytest.mark.parametrize("section", [*CPU_SECTIONS, gpu])
def test_replace_table_changes_only_its_section(section):
    page = PERFORMANCE_PAGE.read_text("utf-8")
    rewritten = replace_table(page, section.TITLE, "| new \\1 |\n")
    before, after = (text.split("\n## ") for text in (page, rewritten))
    (changed,) = (new for old, new in zip(before, after, strict=True) if old != new)
    assert changed.startswith(section.TITLE) and f"{HEADER}\n| new \\1 |\n" in changed
    assert changed.partition("| new \\1 |\n")[2][:1] != "|"
    assert changed.count(HEADER) == 1


def test_admm_and_peer_gap_match_libsvm():
    (x, y), Cs = make_classification_data(150, 10), np.array([0.1, 1.0])
    objectives, gaps, _ = admm.solve_admm(x, y, Cs[:, None] * np.ones(150))
    svc = SVC(gamma=admm.GAMMA, tol=1e-8).fit(x, y)
    score = svc.decision_function(x)
    half_norm = svc.dual_coef_[0] @ (score - svc.intercept_)[svc.support_] / 2
    assert objectives[1] == pytest.approx(half_norm + np.maximum(1 - y * score, 0).sum(), admm.TOL)
    assert gaps.max() <= admm.TOL
    loose_tol_svc = SVC(gamma=admm.GAMMA, tol=0.5).fit(x, y)
    assert (
        abs(gpu.compute_peer_gap(svc, x, y, gpu.KERNEL))
        < 1e-6
        < gpu.compute_peer_gap(loose_tol_svc, x, y, gpu.KERNEL)
    )
