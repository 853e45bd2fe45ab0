"""A benchmark replaces its own earlier output, and no other file."""

import pytest
from typer import Exit

from allocator.errors import UserError
from benchmarks.harness import soak
from benchmarks.paper.run import run
from cpushare.commands.bench.soak import command


@pytest.mark.parametrize("name", ["paper.json", "paper.md", "paper-shift.png"])
def test_bench_paper_stops_before_any_work_at_a_file_of_the_users(tmp_path, name):
    (tmp_path / name).write_text("mine, drawn with Matplotlib")
    with pytest.raises(UserError, match=f"{name} was not written by this command"):
        next(run("quick", None, [], None, 1.0, 0, tmp_path))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine, drawn with Matplotlib"]


def test_bench_soak_replaces_only_its_own_findings(tmp_path, monkeypatch):
    recoveries = [soak.Recovery("failover", 1, 2.0)]
    monkeypatch.setattr(soak, "soak", lambda pods, *_: soak.Findings(pods, 0, 1.0, recoveries=recoveries))
    for pods in 100, 200:
        with pytest.raises(Exit):
            command(pods, out=tmp_path / "soak.json")
        assert f'"pods":{pods}' in (tmp_path / "soak.json").read_text()
    (tmp_path / "soak.json").write_text('{"pods": []}')
    with pytest.raises(UserError, match="not written by this command"):
        command(out=tmp_path / "soak.json")
    assert (tmp_path / "soak.json").read_text() == '{"pods": []}'
