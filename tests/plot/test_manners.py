"""How every plot behaves towards matplotlib, notebooks and users' text."""

import gc
import io
import weakref

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from plot.recorded import pixels, record

from featscope import plot

PLOTS = {
    "channels": lambda rec, **options: plot.channels(rec[rec.names[1]], **options),
    "histogram": lambda rec, **options: plot.histogram(rec[rec.names[1]], **options),
    "history": lambda rec, **options: plot.history(rec[rec.names[1]], **options),
    "overview": plot.overview,
    "overlay": lambda rec, **options: plot.overlay(rec[rec.names[1]], **options),
}


def recording(name="conv"):
    rng = np.random.default_rng(0)
    return record([{"image": rng.random((1, 3, 8, 12)), name: rng.normal(size=(1, 2, 4, 6))}])


def test_the_five_plots_are_the_only_public_names():
    assert {name for name in dir(plot) if not name.startswith("_")} == set(PLOTS)


def test_plots_change_no_setting_and_leak_no_figure():
    rec, settings, open_figures = recording(), dict(matplotlib.rcParams), pyplot.get_fignums()
    figures = [weakref.ref(draw(rec)) for draw in PLOTS.values()]
    gc.collect()
    assert [figure() for figure in figures] == [None] * len(PLOTS)
    assert (dict(matplotlib.rcParams), pyplot.get_fignums()) == (settings, open_figures)


def test_plots_draw_into_the_given_axes_and_leave_the_figure_its_size():
    rec, (figure, axes) = recording(), pyplot.subplots(2, 3, figsize=(10, 6))
    try:
        for ax, draw in zip(axes.flat, PLOTS.values()):
            assert draw(rec, ax=ax) is figure
        assert [ax.has_data() for ax in axes.flat] == [True] * 5 + [False]
        assert figure.get_size_inches().tolist() == [10, 6]
    finally:
        pyplot.close(figure)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("kind", PLOTS)
def test_names_stay_text(kind):
    figure = PLOTS[kind](recording("卷积$\\frac{$_\x1b"))
    picture = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(picture, format="svg")
    # Where no installed font has Chinese, it is spelled out.
    assert any(f"{start}$\\frac{{$_\\x1b" in picture.getvalue() for start in ("卷积", "\\u79ef"))


def test_a_users_image_settings_do_not_turn_the_picture_over():
    plain = pixels(plot.channels(np.tri(5)))
    with matplotlib.rc_context({"image.origin": "lower", "image.cmap": "gray"}):
        np.testing.assert_array_equal(pixels(plot.channels(np.tri(5))), plain)


def test_a_notebook_shows_a_figure_once_with_or_without_pyplot(python):
    python(
        """
        import sys
        import featscope.plot
        assert "matplotlib" not in sys.modules

        from IPython.core.interactiveshell import InteractiveShell

        shell = InteractiveShell.instance(ipython_dir=".")
        shell.display_formatter.active_types = shell.display_formatter.format_types
        shell.enable_gui = lambda gui: None
        shown = []
        shell.displayhook.write_format_data = lambda data, metadata: shown.append(data)
        shell.display_pub.publish = lambda data, **options: shown.append(data)
        for cell in ("import featscope", "%matplotlib inline"):
            shell.run_cell(cell).raise_error()
            shown.clear()
            shell.run_cell("featscope.plot.channels([[1, 2], [3, 4]])").raise_error()
            assert ["image/png" in data for data in shown] == [True]
            assert ("matplotlib.pyplot" in sys.modules) == ("inline" in cell)
        """
    )
