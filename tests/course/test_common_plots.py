import io
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import cltoolkit as cl
from cltoolkit import plots
from cltoolkit.course.stage import QuickRenderer
from cltoolkit.plots.shapes import draw_bars, draw_image


def result(first, seed=0, method="gpm", origin="live", **settings):
    tasks = [{"accuracy": [80]}, {"accuracy": [first, 70]}]
    return cl.Result(method, "toy", "quick", seed, settings, [], 1, {}, tasks, origin)


def test_plotting_leaves_the_users_matplotlib_alone():
    script = """
import matplotlib
before = matplotlib.rcParams.copy()
from cltoolkit import plots
plots.new_figure()[0].render()
import matplotlib.pyplot
assert all(matplotlib.rcParams[name] == before[name] for name in before if name != "backend")
assert not matplotlib.pyplot.get_fignums()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_every_method_has_a_look_of_its_own_even_without_colour():
    styles = [plots.method_style(name) for name in cl.METHODS]
    assert len({(style["marker"], style["linestyle"]) for style in styles}) == len(styles)


def test_a_curve_is_the_mean_over_seeds_with_their_range():
    (axes,) = plots.curves([result(40), result(60, seed=1)], "first").axes
    assert axes.lines[0].get_xydata().tolist() == [[1, 80], [2, 50]]
    assert set(axes.collections[0].get_paths()[0].vertices[:, 1]) == {40, 60, 80}


def test_unlike_runs_are_never_averaged():
    unlike = [result(40, epsilon=0.9), result(60, epsilon=0.99)]
    with pytest.raises(ValueError, match="more than their seed"):
        plots.curve(plots.new_figure()[1], unlike, lambda run: run.accuracy[:, 0])
    (axes,) = plots.curves(unlike, "first").axes
    assert [text.get_text() for text in axes.get_legend().texts] == ["gpm epsilon=0.9", "gpm epsilon=0.99"]
    assert [line.get_ydata()[-1] for line in axes.lines] == [40, 60]
    (axes,) = plots.curves([result(40), result(60, origin="recorded")]).axes
    assert [text.get_text() for text in axes.get_legend().texts] == ["gpm (live)", "gpm (recorded)"]


def test_the_label_keeps_origins_apart():
    runs = [result(1, 2, origin="recorded"), result(1, 0, origin="recorded"), result(1, 5)]
    label = plots.source_label(runs)
    assert label == "recorded: toy, quick scale, seeds 0, 2; live: toy, quick scale, seed 5; task given"
    for nothing in ([], [replace(runs[0], tasks=[])]):
        with pytest.raises(ValueError, match="nothing to plot"):
            plots.source_label(nothing)


def test_a_matrix_shows_the_run_on_opaque_white_and_text_stays_text():
    run = result(40, method=r"$\notmath$")
    figure = plots.accuracy_matrix(run)
    np.testing.assert_array_equal(figure.axes[0].images[0].get_array().filled(np.nan), run.accuracy)
    image = Image.open(io.BytesIO(figure._repr_mimebundle_()[0]["image/png"]))
    assert image.mode == "RGB" and image.getpixel((0, 0)) == (255, 255, 255)


def test_log_axes_have_plain_labels():
    figure, axes = plots.new_figure()
    axes.semilogy([1e-4, 1])
    figure.render()
    assert {"10⁻⁴", "0.01", "1"} <= {label.get_text() for label in axes.get_yticklabels()}


def drawn(draw):
    figure, axes = plots.new_figure(size=(2, 2))
    draw(axes)
    axes.set(xlim=(-1, 3), ylim=(0, 4), aspect="auto")
    return figure.render().astype(int)


def test_the_quick_bars_and_images_look_like_matplotlibs_own():
    heights, rgb, extent = np.array([1, 3, 2]), np.random.default_rng(0).random((3, 4, 3)), (-1, 3, 1, 4)
    pairs = [
        (
            lambda axes: draw_bars(axes, heights, "red"),
            lambda axes: axes.bar(range(3), heights, 0.6, color="red", lw=0),
        ),
        (lambda axes: draw_image(axes, rgb, extent), lambda axes: axes.imshow(rgb, extent=extent)),
    ]
    for quick, usual in pairs:
        assert (np.abs(drawn(quick) - drawn(usual)).max(axis=2) > 2).mean() < 0.03  # an edge may be a pixel off


@pytest.mark.parametrize(
    "style", [{}, {"ha": "right", "va": "top"}, {"alpha": 0.4, "color": "red", "weight": "bold"}, {"rotation": 90}]
)
def test_quick_text_has_the_place_and_the_ink_of_matplotlibs_own(style):
    with plots.drawing():
        figure = plots.Picture((3, 3))
        figure.text(0.5, 0.5, "Mᵀg, ε = 0.9\n \nof M⊥", **style)
        renderer = QuickRenderer(360, 360, figure.dpi)
        figure.draw(renderer)
        quick, usual = (255 - np.array(each)[..., :3] for each in (renderer.buffer_rgba(), figure.render()))
    corners = [np.percentile(np.argwhere(ink.max(axis=2) > 40), (0, 100), axis=0) for ink in (quick, usual)]
    np.testing.assert_allclose(*corners, atol=4)
    np.testing.assert_allclose(quick.sum(axis=(0, 1)), usual.sum(axis=(0, 1)), rtol=0.15)
