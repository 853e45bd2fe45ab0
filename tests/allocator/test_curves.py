import numpy as np
import pytest

from allocator import curves
from allocator.curves import CurveTable
from allocator.errors import UserError

BUILT_IN = [
    ("log", 0.05, lambda z, s: np.log(z + s)),
    ("quadratic", 1.5, lambda z, s: z - s * (z - 1) ** 2),
    ("quadratic", 0.0, lambda z, s: z),
    ("sigmoid", 10.0, lambda z, s: 1 / (1 + np.exp(-s * (z - 1)))),
    ("sigmoid", 0.3, lambda z, s: 1 / (1 + np.exp(-s * (z - 1)))),
    ("amdahl", 0.9, lambda z, s: z / ((1 - s) * z + s)),
    ("amdahl", 1.0, lambda z, s: z),
]
STAIRS = [(1, 10), (2, 12), (3, 40), (5, 30)]


@pytest.mark.parametrize(("name", "shape", "formula"), BUILT_IN)
def test_value_and_slope_follow_the_documented_formula(name, shape, formula):
    z, curve = np.linspace(0.01, 4, 50), curves.IDS[name]
    assert curves.value(curve, shape, z) == pytest.approx(formula(z, shape))
    difference = (formula(z + 1e-6, shape) - formula(z - 1e-6, shape)) / 2e-6
    assert curves.slope(curve, shape, z) == pytest.approx(difference, abs=1e-6)


@pytest.mark.parametrize("which", [*(curves.named(name, shape) for name, shape, _ in BUILT_IN), "measured"])
def test_no_share_on_a_grid_beats_the_best_response(which):
    table = CurveTable()
    curve, shape = table.add(STAIRS, 2) if which == "measured" else which
    random = np.random.default_rng(0)
    floor = random.uniform(0, 3, 300)
    ceiling, price = floor + random.uniform(0, 5, 300), np.append(10 ** random.uniform(-3, 1.5, 299), 0)

    def surplus(share):
        return 3 * curves.value(curve, shape, share / 2, table) - price * share

    response = curves.best_response(curve, shape, 3, 2, floor, ceiling, price, table)
    assert ((floor <= response) & (response <= ceiling)).all()
    assert (surplus(response) >= surplus(np.linspace(floor, ceiling, 400)).max(0) - 1e-9).all()


def test_a_measured_curve_joins_its_points_from_the_origin_and_peaks_at_one():
    table = CurveTable()
    curve, shape = table.add([(4, 200), (1, 90), (1, 110)], request=2)
    assert curves.value(curve, shape, [0, 0.25, 0.5, 1.25, 2, 50], table) == pytest.approx(
        [0, 0.25, 0.5, 0.75, 1, 1]
    )


def test_equal_measured_curves_share_a_row_until_the_last_is_released():
    table = CurveTable()
    shape = table.add([(1, 3), (2, 7.5)], 1, owner="a")[1]
    assert table.add([(2000, 15), (1000, 6)], 1000, owner="b")[1] == shape
    table.release("a")
    table.release("a")
    assert table.add([(1, 3), (2, 7.6)], 1)[1] != shape
    table.release("b")
    assert table.add([(1, 3), (2, 7.7)], 1)[1] == shape


def test_a_curve_that_keeps_changing_does_not_grow_the_table():
    table = CurveTable()
    for reading in range(100):
        curve, shape = table.add([(1, 1), (2, 2 + reading)], 1, owner="a")
        assert curves.value(curve, shape, 1.0, table) == pytest.approx(1 / (2 + reading))
    assert len(table.rows) <= 3


def test_a_measured_curve_without_its_table_is_refused():
    with pytest.raises(ValueError, match="CurveTable"):
        curves.value(*CurveTable().add([(1, 1)], 1), 1.0, CurveTable())


@pytest.mark.parametrize(
    ("points", "cause"),
    [
        ([], "1 to 64"),
        ([(1, 1)] * 65, "1 to 64"),
        ([(1, np.nan)], "finite"),
        ([(-1, 1)], "negative"),
        ([(1, 0)], "some"),
    ],
)
def test_bad_points_are_refused_with_the_cause(points, cause):
    with pytest.raises(UserError, match=cause):
        CurveTable().add(points, 1)
