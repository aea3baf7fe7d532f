"""`every`, `samples` and `select` mean the same on every engine."""

import numpy as np
import pytest
from contract.network import FORWARD
from contract.reference import batch, compute

import featscope


def recorded_roles(net, select):
    with featscope.watch(net.target, select) as rec:
        net.train(*batch(0))
    return [role for role in FORWARD if net.names[role] in rec.names]


def test_every_records_steps_on_its_stride(net):
    with featscope.watch(net.target, every=3, samples=None) as rec:
        for step in range(8):
            net.train(*batch(step))
    assert rec.steps == [0, 3, 6]
    for step in rec.steps:
        np.testing.assert_array_equal(rec[net.names["x"]].at(step).values, batch(step)[0])


def test_samples_limit_the_values_but_not_the_summary(adapter, net):
    expected = compute(net.state(), *batch(0), devices=adapter.devices)["conv"]
    with featscope.watch(net.target, samples=2) as rec:
        net.train(*batch(0))
    snapshot = rec[net.names["conv"]].last
    assert snapshot.shape == expected.shape
    np.testing.assert_allclose(snapshot.values, expected[:2], atol=1e-5)
    assert snapshot.std == pytest.approx(expected.std(), rel=1e-4)
    assert snapshot.histogram[0].sum() == expected.size


def test_select_by_name(net):
    assert recorded_roles(net, net.names["conv"]) == ["conv"]


def test_select_by_pattern(net):
    assert recorded_roles(net, "*relu*") == ["relu"]


def test_select_by_op(net):
    with featscope.watch(net.target, "op:conv2d", samples=None) as rec:
        net.train(*batch(0))
    assert rec.names
    assert {rec[name].last.shape for name in rec.names} == {(6, 3, 4, 5)}
    assert net.names["relu"] not in rec.names


def test_select_every_parameter(net):
    with featscope.watch(net.target, "op:parameter") as rec:
        net.train(*batch(0))
    assert {net.names["conv_weight"], net.names["fc_weight"]} <= set(rec.names)
    assert not {net.names[role] for role in FORWARD} & set(rec.names)


def test_select_by_object_and_look_up_by_it(net):
    with featscope.watch(net.target, [net.objects["conv"], net.objects["relu"]]) as rec:
        net.train(*batch(0))
    assert rec.names == [net.names["conv"], net.names["relu"]]
    assert rec[net.objects["relu"]].name == net.names["relu"]


def test_an_exclusion_alone_subtracts_from_the_default(net):
    assert recorded_roles(net, "!*relu*") == [role for role in FORWARD if role != "relu"]


def test_an_exclusion_wins(net):
    assert recorded_roles(net, [net.objects["relu"], net.names["conv"], "!*relu*"]) == ["conv"]


def test_a_mistyped_name_gets_the_closest(net):
    name = net.names["relu"]
    with pytest.raises(featscope.FeatscopeError) as raised:
        featscope.watch(net.model, name.replace("relu", "rleu"))
    assert name in str(raised.value)
