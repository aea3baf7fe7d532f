"""Paddle 1.8's dygraph is not recorded, and the user is told why."""

import numpy as np
import pytest

import featscope

pytestmark = pytest.mark.paddle(1)


def test_it_says_why_and_changes_nothing():
    from paddle import fluid

    with fluid.dygraph.guard():
        net, x = fluid.dygraph.Linear(2, 3), np.ones((1, 2), "float32")
        for use in (featscope.watch, lambda net: featscope.fetch(net, x), featscope.shapes):
            with pytest.raises(featscope.FeatscopeError, match=r"Use Paddle 2\.6"):
                use(net)
        with pytest.warns(UserWarning, match=r"Use Paddle 2\.6"), featscope.watch():
            watched = net(fluid.dygraph.to_variable(x)).numpy()
        np.testing.assert_array_equal(watched, net(fluid.dygraph.to_variable(x)).numpy())
