"""A comparison in JupyterLab: its verdict, its three grids and their one scale."""

import numpy as np
import pytest
from explorer.driving import View, expect

from featscope._tiles import palette

pytestmark = pytest.mark.browser

SIDES = """
import numpy as np
a = np.linspace(-1, 1, 2 * 3 * 4 * 5).reshape(2, 3, 4, 5)
b = a.copy()
b[1, 2, 3, 4] = -1
"""


def test_both_grids_and_their_difference_share_a_scale(notebook):
    notebook.command("notebook:clear-all-cell-outputs")
    code = 'featscope.compare({"x": a, "<b>": a, "odd": a}, {"x": a, "<b>": b, "odd": a[0]})'
    view = View(notebook.run(f"import featscope{SIDES}{code}"))
    expect(view.title.first).to_have_text("First difference: <b>.")
    view.press("By index")

    sides = {}
    exec(SIDES, sides)
    a, b = sides["a"][1], sides["b"][1]
    for title, values in ("a", a), ("b", b), ("b − a", b - a):
        view.canvas = view.labelled(f"Grid of {title}")
        codes = np.rint((values + 2) / 4 * 250).astype(int)
        np.testing.assert_array_equal(view.painted(4, 5), palette(True)[codes])
    view.canvas.hover(position=view.cell((4, 5), 2, 3, 4))
    expect(view.tooltip).to_contain_text("[1, 2, 3, 4]a = 1b = -1b − a = -2")

    view.select("odd")
    expect(view.root).to_contain_text("The shapes differ: (2, 3, 4, 5) in a, and (3, 4, 5) in b.")
