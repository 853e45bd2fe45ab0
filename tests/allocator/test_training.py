import json
import re

import numpy as np
import pytest
import safetensors.numpy

from allocator import model_files, solve
from allocator.clstm import model
from allocator.errors import UserError
from allocator.solvers import training
from allocator.surco.placement import network


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    path = tmp_path_factory.mktemp("trained") / "model.safetensors"
    training.train(path, steps=12, seed=1)
    return path


def stop_at(last):
    def on_step(step, loss):
        if step == last:
            raise KeyboardInterrupt

    return on_step


def test_a_stopped_run_resumes_to_the_very_same_model(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "_CHECKPOINT_STEPS", 5)
    path, steps = tmp_path / "model.safetensors", []
    with pytest.raises(KeyboardInterrupt):
        training.train(path, steps=12, seed=1, on_step=stop_at(7))
    with pytest.raises(UserError, match="repeat those settings"):
        training.train(path, steps=12, seed=2)
    training.train(path, steps=12, seed=1, on_step=lambda step, loss: steps.append(step))
    assert steps == list(range(6, 13))
    assert path.read_bytes() == trained.read_bytes()
    assert list(tmp_path.iterdir()) == [path]


def test_training_improves_the_network_and_records_how(trained, tmp_path):
    barely = training.train(tmp_path / "model.safetensors", steps=1, seed=1)
    saved = model_files.load(trained, "clstm")
    assert saved.settings == {"steps": 12, "seed": 1, "sizes": "generated"}
    assert saved.scores["node-sigmoid"]["mean"] > barely["node-sigmoid"]["mean"] + 0.01


def test_it_can_learn_from_real_job_sizes(tmp_path):
    paths = [tmp_path / "generated", tmp_path / "real"]
    for path, sizes in zip(paths, [None, np.array([0.01, 0.02, 30.0])], strict=True):
        training.train(path, steps=1, sizes=sizes)
    generated, real = (model.load(path).tensors["job_head.weight"] for path in paths)
    assert not np.array_equal(generated, real)


@pytest.mark.parametrize("name", ["model", "model.checkpoint"])
@pytest.mark.parametrize("content", [b"notes", network.SHIPPED.read_bytes()], ids=["text", "another model"])
def test_training_stops_at_once_before_a_file_that_is_not_its_own(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=re.escape(str(tmp_path / name))):
        training.train(tmp_path / "model", steps=1, on_step=lambda *_: pytest.fail("it trained"))
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [content]


def test_a_model_replaces_its_own_kind_and_nothing_beside_it(tmp_path):
    (tmp_path / "model").write_bytes(model.SHIPPED.read_bytes())
    (tmp_path / "model.partial").write_text("notes")
    training.train(tmp_path / "model", steps=1)
    assert model_files.load(tmp_path / "model", "clstm").settings["steps"] == 1
    assert (tmp_path / "model.partial").read_text() == "notes"


def test_solve_uses_the_model_that_it_is_given(trained):
    problem = {"capacity": 3, "jobs": [{"request": n, "utility": "sigmoid", "beta": 2} for n in (1, 2, 3)]}
    assert solve(problem, "clstm-raw", trained)["shares"] != solve(problem, "clstm-raw")["shares"]


def rewritten(**changes):
    def write(path):
        saved = model_files.load(model.SHIPPED, "clstm")
        tensors = saved.tensors | changes.get("tensors", {})
        model_files.save(path, model_files.ModelFile(changes.get("kind", "clstm"), tensors))

    return write


ZERO = {"zero": np.zeros(1)}
DAMAGES = {
    "no such model file": lambda path: None,
    "not a model file": lambda path: path.write_bytes(model.SHIPPED.read_bytes()[:-100]),
    "checksum": lambda path: path.write_bytes(model.SHIPPED.read_bytes()[:-4] + b"1234"),
    "not a cpushare model": lambda path: safetensors.numpy.save_file(ZERO, path),
    "format version 2": lambda path: safetensors.numpy.save_file(
        ZERO, path, {"cpushare": json.dumps({"format_version": 2})}
    ),
    "holds a prior model": rewritten(kind="prior"),
    "does not match this network: job_head.bias": rewritten(tensors={"job_head.bias": np.zeros(3)}),
    "not finite": rewritten(tensors={"job_head.bias": np.full(7, np.nan)}),
}


@pytest.mark.parametrize("cause", DAMAGES)
def test_a_damaged_or_mismatched_model_is_refused_by_name(tmp_path, cause):
    path = tmp_path / "mine.safetensors"
    DAMAGES[cause](path)
    with pytest.raises(UserError, match=f"{re.escape(str(path))}.*{cause}"):
        model.load(path)
