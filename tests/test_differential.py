"""A sample of `differential`'s cases: every fit, every call mode, and regression cases."""

import itertools

import pytest

from .differential import CALL_MODES, FITS, make_config, run_case


def find_seed(fit, call):
    return next(seed for seed in itertools.count() if make_config(seed)[:2] == (fit, call))


SAMPLE_SEEDS = [find_seed(fit, call) for fit, call in zip(FITS, itertools.cycle(CALL_MODES))]
# A sentinel of 999,999,999 in traced float32 linear fits, and a polynomial that needs float64.
REGRESSION_SEEDS = [1466, 339, 1533]


@pytest.mark.parametrize("seed", SAMPLE_SEEDS + REGRESSION_SEEDS)
def test_random_case_matches_reference(seed):
    outcome, description = run_case(seed)
    assert outcome == "right", description
