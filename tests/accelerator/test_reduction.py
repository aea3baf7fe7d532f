"""Summaries by a framework's own ops, here on the CPU, against the NumPy reference."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as shapes

from featscope._engines.accelerator import reduction
from featscope._engines.accelerator.arrays import download
from featscope._summary import histogram_edges, reference

DTYPES = ["float16", "float32", "float64", "int32", "int64", "uint8", "bool"]


class Device:
    def __init__(self, arrays, tensor):
        self.arrays, self.tensor = arrays, tensor

    def summarize(self, array, windows=(), dtype=None):
        tensor, dtype = self.tensor(array), dtype or array.dtype.name
        with self.arrays.working_on(self.arrays.queue_of(tensor)):
            vector = reduction.reduce(self.arrays, self.arrays.cast(tensor, dtype), windows)
            return reduction.summary_of(self.arrays.to_host(vector), array.shape, dtype)


@pytest.fixture(scope="module")
def device(kit):
    return Device(kit.arrays, kit.tensor)


def assert_same(summary, expected):
    exact = ("shape", "dtype", "min", "max", "zeros", "nans", "infs", "minus_infs", "bulk")
    for field in (*exact, "counts"):
        np.testing.assert_equal(getattr(summary, field), getattr(expected, field), field)
    floor = max(abs(expected.min), abs(expected.max)) * 1e-7
    np.testing.assert_allclose(summary.mean, expected.mean, rtol=1e-5, atol=floor)
    np.testing.assert_allclose(summary.std, expected.std, rtol=1e-5, atol=5e-324)


def settled(device, array):
    """The summary once the windows have been carried over from step to step."""
    windows = []
    for _ in range(5):
        summary, found = device.summarize(array, windows)
        if found == windows:
            break
        windows = found
    return summary


@given(
    array=st.sampled_from(DTYPES).flatmap(
        lambda dtype: shapes.arrays(dtype, shapes.array_shapes(max_dims=2, max_side=7))
    )
)
def test_the_summary_equals_the_reference(device, array):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reduction, "BLOCK", 16)
        assert_same(settled(device, array), reference.summarize(array, array.dtype.name))


@pytest.mark.parametrize(
    ("dtype", "offset", "outlier"),
    [("float64", 0, 1e40), ("float64", 2**40 + 1, 2**41), ("float32", 0, 3.4e38)],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_end_bins_at_the_limits_of_float32(device, dtype, offset, outlier, sign):
    array = (sign * np.append(np.linspace(0, 1, 100) + offset, outlier)).astype(dtype)
    expected = reference.summarize(array, dtype)
    assert expected.bulk is not None
    assert_same(settled(device, array), expected)


@pytest.mark.parametrize("sign", [1, -1])
def test_end_bins_around_the_largest_float32(device, sign):
    array = sign * np.append(np.linspace(3.4e38, 3.4028e38, 100), -3.4e38).astype("float32")
    assert_same(settled(device, array), reference.summarize(array, "float32"))


def test_large_tensors_of_awkward_kinds(device):
    noise = np.random.RandomState(0).randn(300_000).astype("float32")
    lone = np.ones_like(noise)
    lone[5] = 0
    for array in (noise, noise + 1e6, noise * 1e-30, np.maximum(noise, 0), lone, noise * 1j):
        assert_same(settled(device, array), reference.summarize(array, array.dtype.name))
    rounded = (noise.view(np.uint32) & 0xFFFF0000).view(np.float32)
    summary, _ = device.summarize(rounded, dtype="bfloat16")
    assert_same(summary, reference.summarize(rounded, "bfloat16"))


def test_a_mask_gets_an_end_bin_and_the_counts_are_exact_with_any_window(device):
    scores = np.random.RandomState(0).randn(5000).astype("float32")
    scores[::7], scores[3], scores[4] = -1e9, -np.inf, np.nan
    expected = reference.summarize(scores, "float32")
    assert expected.bulk
    assert_same(device.summarize(scores, [(-900.0, 900.0)])[0], expected)
    for window in [(-2.7, 2.7), (0.0, 1.0), (5e8, 6e8)]:
        summary, _ = device.summarize(scores, [window])
        finite = scores[np.isfinite(scores)].astype("float64")
        counts = np.histogram(finite, histogram_edges(summary))[0]
        np.testing.assert_array_equal(summary.counts, counts)


def test_tensors_of_any_dtypes_come_over_in_one_copy(device, monkeypatch):
    copies, to_host = [], device.arrays.to_host
    monkeypatch.setattr(device.arrays, "to_host", lambda one: copies.append(1) or to_host(one))
    given = [np.arange(3).astype(dtype) for dtype in DTYPES]
    given += [np.array([[2**60 + 1]]), np.array(0.5, "float32")]
    for ours, array in zip(download(device.arrays, list(map(device.tensor, given))), given):
        assert (ours.dtype, ours.shape, ours.tolist()) == (array.dtype, array.shape, array.tolist())
    assert len(copies) == 1
