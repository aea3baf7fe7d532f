"""End bins for far outliers, and -Inf."""

import numpy as np
import pytest
from arrays import record
from hypothesis import given
from hypothesis import strategies as st

from featscope._summary import histogram_edges, reference, summarize, summarize_many

RANDOM = np.random.default_rng(0)
NOISE = RANDOM.normal(size=6000)


def with_values(base, *fills):
    values, start = base.copy(), 0
    for count, value in fills:
        values[start : start + count] = value
        start += count
    return values


MASKED = {
    "a few": with_values(NOISE, (5, -1e9)),
    "a causal mask": with_values(NOISE, (3000, -1e4)),
    "added to the scores": NOISE + with_values(NOISE * 0, (3000, -1e4)),
    "the float's limit": with_values(NOISE, (900, np.finfo("f4").min)),
    "both sides": with_values(NOISE, (2, -1e9), (3, 1e7)),
    "two sizes": with_values(NOISE, (40, -1e9), (40, -1e4)),
    "away from zero": with_values(NOISE + 50, (1, 1e6)),
    "beside NaN and Inf": with_values(NOISE, (5, -1e9), (1, np.nan), (1, -np.inf)),
}


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("case", MASKED)
def test_the_bulk_keeps_its_shape_and_counts_stay_exact(case, dtype):
    values = MASKED[case].astype(dtype)
    finite = values[np.isfinite(values)].astype(float)
    for summary in summarize(values, ""), reference.summarize(values, ""):
        assert summary.counts.tolist() == np.histogram(finite, histogram_edges(summary))[0].tolist()
        assert summary.counts.sum() == finite.size
        assert np.count_nonzero(summary.counts) > 45


@pytest.mark.parametrize(
    "values",
    [NOISE, np.maximum(NOISE, 0), np.exp(NOISE), NOISE > 0, RANDOM.integers(0, 30_000, 512)],
)
def test_ordinary_tensors_keep_even_bins(values):
    assert len(set(np.diff(histogram_edges(summarize(values, ""))))) == 1


@given(st.lists(st.floats(width=32), max_size=4), st.floats(1e-6, 1e6), st.integers(1, 40))
def test_any_outliers_give_the_same_summary_by_every_route(outliers, scale, repeats):
    values = np.concatenate([NOISE[:400] * scale, np.repeat(outliers, repeats)]).astype("f4")
    expected = reference.summarize(values, "float32")
    finite = values[np.isfinite(values)].astype(float)
    assert expected.counts.tolist() == np.histogram(finite, histogram_edges(expected))[0].tolist()
    together = summarize_many(np.concatenate([values[:3], values]), [(3,), values.shape])
    for summary in summarize(values, "float32"), together[1]:
        assert (summary.bulk, summary.counts.tolist()) == (expected.bulk, expected.counts.tolist())
        assert summary.minus_infs == np.isneginf(values).sum()


def test_end_bins_and_minus_inf_are_stored():
    values = MASKED["beside NaN and Inf"].astype("f4")
    snap = record([{"x": values}])["x"].last
    counts, edges = snap.histogram
    assert (counts[0], edges[0]) == (5, -1e9)
    assert -5 < edges[1] < edges[-1] < 5
    assert "1 NaN, 1 -Inf" in repr(snap)
