"""The route for tensors on an accelerator, forced on the CPU."""

import numpy as np
import pytest
from dygraph.building import mlp
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import featscope
from featscope._summary import reference

pytestmark = pytest.mark.paddle(2, 3)


@pytest.fixture
def device(paddle, monkeypatch):
    from featscope._engines.dygraph import device

    monkeypatch.setattr(device, "is_on_host", lambda tensor: False)
    monkeypatch.setattr(device, "_BLOCK", 16)
    return device


def assert_same(summary, expected):
    assert summary[:2] + summary[6:9] == expected[:2] + expected[6:9]
    np.testing.assert_array_equal(summary[2:4], expected[2:4])
    np.testing.assert_array_equal(summary.counts, expected.counts)
    size = max(abs(expected.min), abs(expected.max))
    np.testing.assert_allclose(summary[4:6], expected[4:6], rtol=1e-9, atol=1e-12 * size)


@given(
    st.sampled_from(["float16", "float32", "float64", "int32", "int64", "uint8", "bool"]).flatmap(
        lambda dtype: arrays.arrays(dtype, arrays.array_shapes(min_dims=0, max_dims=2, max_side=7))
    )
)
def test_the_summary_equals_the_reference(paddle, device, array):
    summary = device.summarize(paddle.to_tensor(array), array.dtype.name)
    assert_same(summary, reference.summarize(array, array.dtype.name))


def test_bfloat16_complex_and_a_large_mean(paddle, device):
    values = np.random.RandomState(0).randn(40).astype("float32")
    rounded = paddle.to_tensor(values).astype("bfloat16")
    for tensor, array, dtype in [
        (rounded, rounded.astype("float32").numpy(), "bfloat16"),
        (paddle.to_tensor(values * 1j), values * 1j, "complex64"),
        (paddle.to_tensor(values + 1e6), values + np.float32(1e6), "float32"),
    ]:
        assert_same(device.summarize(tensor, dtype), reference.summarize(array, dtype))


def test_only_the_kept_samples_leave_the_device(paddle, device, monkeypatch):
    copied, to_host = [], device.Remote.__array__

    def spy(remote, *args, **kwargs):
        copied.append(remote.shape)
        return to_host(remote, *args, **kwargs)

    monkeypatch.setattr(device.Remote, "__array__", spy)
    net, x = mlp(), paddle.randn([6, 4])
    with featscope.watch(net, samples=2, grads=True) as rec:
        y = net(x)
        y.square().sum().backward()
    assert {shape[0] for shape in copied if shape} == {2}
    np.testing.assert_array_equal(rec["output"].last.values, y.numpy()[:2])
    np.testing.assert_array_equal(rec["output"].grad.last.values, 2 * y.numpy()[:2])
    counts, edges = rec["output"].last.histogram
    np.testing.assert_array_equal(counts, np.histogram(y.numpy().astype("float64"), edges)[0])
    assert rec["output"].last.std == pytest.approx(y.numpy().std())
    assert not any("isnan" in name or "cast" in name for name in rec.names)
