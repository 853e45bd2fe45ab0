import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from allocator import model_files
from allocator.errors import UserError
from allocator.paper.descent import GD_GRID, GDM_GRID, Rates, descend, grid_search
from allocator.paper.iteration import Program, after
from allocator.paper.network import KIND, CoupledLSTM, Design
from allocator.paper.projections import PROJECTIONS
from allocator.paper.training import Position, Schedule, frame_loss, train

RELEASED = Path(__file__).with_name("released")


def nearest_in_ball(targets):
    """The point of the unit ball nearest to each target: for these, target / |target|."""
    return Program(
        objective=lambda x: (x - targets).square().sum(-1),
        constraints=lambda x: x.square().sum(-1, keepdim=True) - 1,
        start=torch.zeros_like(targets),
    )


def some_targets():
    return (1.5 + torch.rand(8, 1)) * torch.nn.functional.normalize(torch.randn(8, 3))


def an_untrained_network_that_moves(penalty=0.0):
    network = CoupledLSTM(Design(penalty=penalty))
    for lstm in network.children():
        torch.nn.init.normal_(lstm.head)
    return network


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("absolute", abs),
        ("hyperbola", lambda v: ((v * v + 0.25) ** 0.5 + v) / 2),
        *((f"power-{a}", lambda v, a=a: v**a if abs(v) <= 1 else a * abs(v) - (a - 1)) for a in (2, 4, 6)),
    ],
)
def test_projections_and_their_slopes_are_the_papers(name, formula):
    for value in -7.0, -1.01, -0.99, -0.3, 0.2, 0.99, 1.01, 30.0:
        multiplier, slope = PROJECTIONS[name](torch.tensor(value, dtype=torch.float64))
        assert multiplier == pytest.approx(formula(value))
        assert slope == pytest.approx((formula(value + 1e-6) - formula(value - 1e-6)) / 2e-6, rel=1e-4)


@pytest.mark.parametrize("penalty", [0.0, 0.8])
def test_training_follows_the_gradients_of_equations_8_and_9(penalty):
    program, dual, iterations = nearest_in_ball(some_targets().double()), torch.rand(8, 1).double(), 4
    network = an_untrained_network_that_moves(penalty).double()

    def lagrangian(x, dual):
        u, h = network.projection(dual)[0], program.constraints(x)
        terms = ((u + penalty * h).relu() ** 2 - u**2) / (2 * penalty) if penalty else u * h
        return program.objective(x).sum() + terms.sum()

    def step(lstm, point, loss_at, state):
        fixed = point.detach().requires_grad_()
        change, state = lstm(torch.autograd.grad(loss_at(fixed), fixed)[0], state)
        return point + change, state

    x, primal_state, dual_state = program.start, *(0.01 * torch.randn(2, 20, n).double() for n in (24, 8))
    position = Position(x, dual, primal_state, dual_state)
    for _ in range(2):
        loss, position = frame_loss(network, program, position, iterations)
        gradients = torch.autograd.grad(loss, network.parameters())
        x, dual, primal_loss, dual_loss = x.detach(), dual.detach(), 0, 0
        primal_state, dual_state = ([part.detach() for part in state] for state in (primal_state, dual_state))
        for _ in range(iterations):
            dual, dual_state = step(network.dual, dual, lambda v, x=x: lagrangian(x, v), dual_state)
            primal_loss += lagrangian(x, dual)
            x, primal_state = step(network.primal, x, lambda v, dual=dual: lagrangian(v, dual), primal_state)
            dual_loss -= lagrangian(x, dual)
        primal_loss += lagrangian(x, dual)
        literal = torch.autograd.grad(primal_loss / 8, network.primal.parameters(), retain_graph=True)
        literal += torch.autograd.grad(dual_loss / 8, network.dual.parameters())
        torch.testing.assert_close(gradients, literal)


def test_it_learns_to_solve_a_users_own_problems():
    network = train(lambda: nearest_in_ball(some_targets()), Design(), Schedule().shortened(20, 60))
    targets = some_targets()
    x = after(network.iterate(nearest_in_ball(targets)), 200).x
    assert (x - torch.nn.functional.normalize(targets)).norm(dim=1).max() < 0.01  # it starts 1 away


def test_a_seed_fixes_the_network_and_leaves_the_callers_generator_alone():
    before = torch.get_rng_state()
    first, again, other = (
        train(lambda: nearest_in_ball(some_targets()), Design(), Schedule(1, 20, seed=seed)).primal.head
        for seed in (1, 1, 2)
    )
    assert first.equal(again) and not first.equal(other)
    assert torch.get_rng_state().equal(before)


def test_the_best_scored_network_is_kept():
    heads, scores = [], iter([1.0, 3.0, float("nan"), 2.0])

    def score(network):
        heads.append(network.primal.head.detach().clone())
        return next(scores)

    network = train(lambda: nearest_in_ball(some_targets()), Design(), Schedule(4, 20), score)
    assert network.primal.head.equal(heads[1]) and not heads[1].equal(heads[3])


def test_leaving_the_objectives_domain_does_not_spoil_the_weights():
    program = Program(lambda x: x.sqrt().sum(-1), lambda x: x - 1, torch.full((4, 2), 1e-3))
    network = train(lambda: program, Design(), Schedule(3, 100))
    assert all(weights.isfinite().all() for weights in network.parameters())
    assert network.primal.head.any()


@pytest.mark.parametrize(
    ("objective", "constraints", "start", "message"),
    [
        (torch.sum, torch.neg, torch.ones(4, 2), r"objective gave shape \[\], not \[4\]"),
        (lambda x: x.sum(1), lambda x: x.sum(1), torch.ones(4, 2), r"constraints gave shape \[4\]"),
        (lambda x: x.detach().sum(1), torch.neg, torch.ones(4, 2), "objective must be computed from x"),
        (lambda x: x.sum(1), torch.neg, torch.ones(4), "start must be"),
        (lambda x: x.log().sum(1), torch.neg, torch.zeros(4, 2), "not finite at the start"),
    ],
)
def test_a_badly_written_program_is_refused_by_name(objective, constraints, start, message):
    with pytest.raises(UserError, match=message):
        train(lambda: Program(objective, constraints, start), Design(), Schedule(1, 20))


def test_a_saved_network_takes_the_same_steps(tmp_path):
    network, program = an_untrained_network_that_moves(penalty=2.0), nearest_in_ball(some_targets())
    network.save(tmp_path / "model", {}, {})
    loaded = CoupledLSTM.load(tmp_path / "model")
    assert after(loaded.iterate(program), 5).x.equal(after(network.iterate(program), 5).x)


def test_a_model_of_version_1_takes_the_steps_that_it_took_in_the_release():
    taken = json.loads((RELEASED / "steps.json").read_text())
    network = CoupledLSTM.load(RELEASED / "model.safetensors")
    for iterations, x in taken["x"].items():
        last = after(network.iterate(nearest_in_ball(torch.tensor(taken["targets"]))), int(iterations))
        torch.testing.assert_close(last.x, torch.tensor(x))


def test_a_model_of_a_later_version_is_refused_as_such(tmp_path):
    CoupledLSTM(Design()).save(path := tmp_path / "model", {}, {})
    model = model_files.load(path, KIND, newest_version=2)
    assert model.format_version == 2
    model_files.save(path, replace(model, format_version=3))
    with pytest.raises(UserError, match="has format version 3, not 2"):
        CoupledLSTM.load(path)


def test_the_cell_for_a_gpu_gives_the_same_steps_and_gradients():
    lstm, readings = an_untrained_network_that_moves().primal, torch.randn(2, 4, 3)
    torch.nn.init.normal_(lstm.gate_bias)

    def two_steps(cell):
        step, _ = cell(readings[1], cell(readings[0], (torch.zeros(20, 12),) * 2)[1])
        return step, torch.autograd.grad(step.square().sum(), lstm.parameters())

    torch.testing.assert_close(two_steps(lstm.fused()), two_steps(lstm))


@pytest.mark.parametrize(("penalty", "settles"), [(0.0, False), (10.0, True)])
def test_only_a_penalty_settles_where_the_objective_is_concave(penalty, settles):
    program = Program(lambda x: -x.square().sum(-1), lambda x: x - 1, torch.full((1, 1), 0.5))
    x = after(descend(program, Rates(0.05, 0.5), penalty), 300).x
    assert bool((x - 1).abs() < 1e-3) == settles


def test_steps_shrink_only_after_the_full_ones():
    program, networks = nearest_in_ball(some_targets()), [an_untrained_network_that_moves(0)]
    networks.append(CoupledLSTM(replace(networks[0].design, full_steps=3)))
    networks[1].load_state_dict(networks[0].state_dict())
    (third, fourth), (same, shorter) = (
        [after(one.iterate(program), k).dual for k in (3, 4)] for one in networks
    )
    assert same.equal(third) and not fourth.equal(third)
    torch.testing.assert_close(shorter - third, 0.75 * (fourth - third))


def test_damping_lets_rates_for_one_variable_serve_a_sum_of_many():
    program = Program(lambda x: (x - 1).square().sum(-1), lambda x: x.sum(-1, True) - 50, torch.zeros(1, 100))
    plain, damped = (after(descend(replace(program, damping=d), Rates(0.3, 1)), 100).x for d in (1.0, 0.01))
    assert (damped - 0.5).abs().max() < 1e-4 and (plain - 0.5).abs().max() > 0.1


@pytest.mark.parametrize(
    "design", [{"units": 10**6}, {"units": 0}, {"layers": 2}, {"projection": "square"}, {"penalty": -1}]
)
def test_a_model_whose_settings_do_not_fit_is_refused_by_name(tmp_path, design):
    path = tmp_path / "model"
    CoupledLSTM(Design()).save(path, {}, {})
    model = model_files.load(path, KIND, newest_version=2)
    model.settings["design"] |= design
    model_files.save(path, model)
    with pytest.raises(UserError, match="model: its weights do not match"):
        CoupledLSTM.load(path)


@pytest.mark.parametrize("rates", [Rates(0.1, 0.1), Rates(0.1, 0.1, 0.5, 0.3)])
def test_descent_finds_the_saddle_point(rates):
    targets = some_targets()
    last = after(descend(nearest_in_ball(targets), rates), 300)
    torch.testing.assert_close(last.x, torch.nn.functional.normalize(targets), atol=1e-3, rtol=0)
    torch.testing.assert_close(last.dual, targets.norm(dim=1, keepdim=True) - 1, atol=1e-2, rtol=0)


def test_rates_side_by_side_run_as_they_do_alone():
    program, grid = nearest_in_ball(some_targets()), [Rates(0.01, 0.5, 0.9, 0.1), Rates(0.1, 0.1)]
    alone = torch.stack([after(descend(program, rates), 20).x for rates in grid])
    torch.testing.assert_close(after(descend(program, grid), 20).x, alone)


@pytest.mark.parametrize("effort", [None, 100, 10_000])
def test_the_grid_search_finds_the_best_of_the_papers_grid_and_passes_over_diverged_runs(effort):
    wanted = Rates(0.001, 0.1, 0.7, 0.5)

    def score(grid, count):
        distance = (torch.tensor(grid) - torch.tensor(wanted)).norm(dim=1)
        return torch.where(distance > 1, torch.nan, -distance)

    assert (len(GD_GRID), len(GDM_GRID)) == (25, 2500)
    assert grid_search(GDM_GRID, score, 100, effort) == wanted


def test_the_manuals_example_solves_its_problems():
    manual, names = (Path(__file__).parents[2] / "docs/paper.md").read_text(encoding="utf-8"), {}
    exec(manual.split("```python")[1].split("```")[0], names)
    program, x = names["program"], names["x"]
    nearest = (program.objective(program.start).sqrt() - 1).clamp(min=0).square()
    assert program.violation(x).max() < 0.01
    torch.testing.assert_close(program.objective(x), nearest, atol=0.01, rtol=0.01)
