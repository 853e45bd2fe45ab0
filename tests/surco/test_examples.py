import numpy as np
import pytest

from examples.photonics import brush
from examples.sharding import __main__ as sharding
from examples.sharding.methods import Sharding
from examples.sharding.tables import CostModel, draw_tables


def test_the_brush_draws_a_drawable_design_from_any_costs():
    random = np.random.default_rng(0)
    for _ in range(100):
        costs = random.normal(size=random.integers(1, 20, 2)).round(random.integers(3))
        design = brush.draw(costs)
        assert np.isin(design, [0, 1]).all()
        assert brush.is_drawable(design)
        assert np.array_equal(brush.draw(1 - 2 * design), design)


def test_a_lone_pixel_is_not_drawable():
    speck = np.pad([[1.0]], 4)
    assert not brush.is_drawable(speck)
    assert not brush.is_drawable(1 - speck)


def test_the_reduced_simulation_agrees_with_ceviche_and_with_finite_differences():
    pytest.importorskip("ceviche_challenges")
    from examples.photonics.devices import converter
    from examples.photonics.simulation import ReducedSimulation

    model, random = converter().model, np.random.default_rng(0)
    design, direction = brush.draw(random.normal(size=(40, 40))), random.normal(size=(40, 40))
    simulation, slopes = ReducedSimulation(model, 1270.0), np.array([1.0, -2.0])
    powers, backward = simulation.powers(design)
    assert powers == pytest.approx(abs(model.simulate(design, wavelengths_nm=[1270.0])[0].ravel()) ** 2)
    nudged = simulation.powers(design + 1e-7 * direction)[0]
    assert np.vdot(backward(slopes), direction) == pytest.approx(slopes @ (nudged - powers) / 1e-7, rel=1e-3)


@pytest.mark.slow
def test_the_mode_converter_meets_its_targets():
    pytest.importorskip("ceviche_challenges")
    from examples.photonics import __main__ as photonics

    device = photonics.devices.converter()
    best = min(photonics.design(device, seeds=3, steps=200)["hybrid"], key=lambda run: run.loss).solution
    assert brush.is_drawable(best)
    assert device.meets_targets(abs(device.model.simulate(best)[0][:, 0]) ** 2)


def test_every_sharding_places_each_table_once_within_memory():
    random = np.random.default_rng(0)
    model = CostModel(random, steps=30)
    for count in 10, 35, 60:
        task = Sharding(draw_tables(count, random), model)
        all_on_the_first = np.tile(np.arange(4.0), (count, 1))
        for held in task.greedy(), task.search(task.greedy()), task.solve(all_on_the_first):
            assert (held.sum(axis=1) == 1).all()
            assert (task.gigabytes @ held <= task.limit + 1e-6).all()


def test_the_sharding_command_prints_its_table_and_saves_its_picture(tmp_path, capsys):
    sharding.main(instances=1, steps=10, picture=tmp_path / "sharding.png")
    assert "| hybrid |" in capsys.readouterr().out
    assert (tmp_path / "sharding.png").read_bytes().startswith(b"\x89PNG")
