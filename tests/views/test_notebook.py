"""Pictures say where they can be cut, and tables print no negative zero."""

import io
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from rlbias_core import views

ROOT = Path(__file__).parents[2]


def labelled(columns, rows=1, **shared):
    figure, _ = views.panels(columns, rows, height=2, **shared)
    for ax in figure.axes:
        views.curves(ax, [0, 1000], {"line": [0, 1e4]}, title="A title", xlabel="step", ylabel="loss")
    return figure


@pytest.mark.parametrize(("columns", "rows"), [(1, 2), (2, 1), (3, 1), (2, 3)])
def test_a_picture_is_cut_between_its_panels_and_through_no_ink(columns, rows):
    figure = labelled(columns, rows)
    figure.axes[0].twinx().set_ylabel("a second axis")
    picture = views.show(figure, "Lines.")
    assert picture.cuts == pytest.approx(np.arange(1, columns) / columns, abs=0.08)
    pixels = np.asarray(Image.open(io.BytesIO(picture.png)).convert("L"))
    for cut in picture.cuts:
        middle = round(cut * pixels.shape[1])
        assert pixels[:, middle - 2 : middle + 3].min() > 245
    assert picture.row_cuts == pytest.approx(np.arange(1, rows) / rows if columns > 1 else [], abs=0.08)
    for cut in picture.row_cuts:
        middle = round(cut * pixels.shape[0])
        assert pixels[middle - 2 : middle + 3].min() > 245


@pytest.mark.parametrize(("sharex", "cuts"), [("col", 1), ("all", 0)])
def test_a_panel_is_not_cut_from_the_x_axis_below_it(sharex, cuts):
    picture = views.show(labelled(2, 2, sharex=sharex), "Lines.")
    assert (len(picture.cuts), picture.row_cuts) == (cuts, ())


@pytest.mark.parametrize(
    "join",
    [
        lambda figure: figure.suptitle("Both"),
        lambda figure: figure.legend(loc="outside upper left"),
        lambda figure: figure.colorbar(figure.axes[1].imshow([[0, 1]]), ax=figure.axes),
        lambda figure: figure.axes[1].set_yticks([0, 1], ["", ""]),
        lambda figure: figure.axes[0].set_title("A title that runs on " * 6),
    ],
)
def test_panels_that_share_something_stay_together(join):
    figure = labelled(2)
    join(figure)
    assert views.show(figure, "Lines.").cuts == ()


def test_a_panel_is_not_cut_from_the_numbers_of_its_axis():
    figure = labelled(2, sharey=True)
    assert views.show(figure, "Lines.").cuts == ()
    figure.axes[1].tick_params(labelleft=True)
    assert len(views.show(figure, "Lines.").cuts) == 1


@pytest.mark.parametrize("dpi", [100, 130])
def test_a_picture_gives_its_width_in_points(dpi):
    png = io.BytesIO()
    labelled(2).savefig(png, dpi=dpi)
    points = re.search(r'data-points="(.+?)"', views.Picture(png.getvalue(), "Lines.")._repr_html_())[1]
    assert float(points) == pytest.approx(8.4 * 72, abs=0.5)


def test_no_figure_sets_type_under_eight_points():
    """The pages draw a point as a pixel at least."""
    sizes = {
        (path.name, float(size))
        for path in [*ROOT.glob("rlbias_core/views/**/*.py"), *ROOT.glob("book/*.py")]
        for size in re.findall(r'(?:font|label)size(?:=|": )([\d.]+)', path.read_text(encoding="utf-8"))
    }
    assert sizes and not [(name, size) for name, size in sizes if size < 8 and name != "switches.py"]


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (-0.0, "0"),
        (np.float32(-0.0), "0"),
        (f"{-1e-9:.2f}", "0.00"),
        ("-0%", "0%"),
        ("(−0.0, -0) [-0.000, 1]", "(0.0, 0) [0.000, 1]"),
        (np.array([-0.0, 1.0]), "[0.  1.]"),
        (-1e-5, "-1e-05"),
        ("-0.001 to -0.5", "-0.001 to -0.5"),
        ("Task-0", "Task-0"),
    ],
)
def test_a_zero_has_no_minus_sign(value, text):
    assert views.table(["x"], [[value]]).rows == [[text]]
