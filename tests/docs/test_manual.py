"""The README's commands and the manual's examples are taken from the pages themselves, and run."""

import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from cpushare import commands

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]
ACTIVATED = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def blocks(page, *languages):
    return re.findall(rf"^```(?:{'|'.join(languages)})\n(.*?)^```", page.read_text(), re.M | re.S)


def readme_block(word):
    return next(block for block in blocks(README, "sh") if word in block)


@pytest.fixture
def clone(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    return tmp_path


def shell(script, folder):
    done = subprocess.run(["bash", "-ec", script], cwd=folder, env=ACTIVATED, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_demo_compares_the_policies_and_writes_a_report(clone):
    recipe = shell(f"{readme_block('demo').strip()} --dry-run --old-file=install --no-print-directory", ROOT)
    table = shell(recipe.removeprefix(".venv/bin/").replace("--seeds 3", "--seeds 1"), clone)
    mean = {
        name: float(re.search(rf"^{name} +all +([\d.]+)", table, re.M)[1]) for name in ("cpushare", "stock")
    }
    assert mean["cpushare"] < mean["stock"]
    assert (clone / "out/report.html").exists()


def test_the_readme_s_sandbox_runs_three_pods_on_a_node_that_holds_two(clone):
    command = shlex.split(readme_block("sandbox").splitlines()[-1])
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=clone, env=ACTIVATED, **pipes) as sandbox:
        try:
            lines = (line for line in sandbox.stdout if line.strip().startswith("export "))
            shown = shell(next(lines) + next(lines) + readme_block("kubectl"), clone)
        finally:
            sandbox.send_signal(signal.SIGINT)
            sandbox.communicate()
    assert shown.count("condition met") == 3
    assert re.search(r"^Requested: +6$", shown, re.M)


def test_the_readme_s_problems_are_solved(clone):
    assert '"status":"ok"' in shell(readme_block("solve"), clone).replace(" ", "")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_python_examples_run(page):
    for block in blocks(page, "python"):
        exec(block, {"__name__": "example"})


def test_every_command_and_option_that_the_manual_names_exists():
    program = typer.main.get_command(commands.group(commands.__name__, commands.__path__, ""))
    checked = 0
    for page in PAGES:
        scripts = "\n".join(blocks(page, "sh", "console")).replace("\\\n", " ")
        lines = re.findall(r"^(?:\$ )?cpushare (.*)", scripts, re.M)
        for line in lines + re.findall(r"`cpushare ([a-z][^`]*)`", page.read_text()):
            command, words = program, re.split(r"[#|]", line)[0].split()
            while hasattr(command, "commands") and words:
                assert words[0] in command.commands, f"{page.name}: cpushare {line}"
                command = command.commands[words.pop(0)]
            known = {name for option in command.params for name in (*option.opts, *option.secondary_opts)}
            named = {word.partition("=")[0] for word in words if word.startswith("--")}
            assert named <= known | {"--help"}, f"{page.name}: cpushare {line}"
            checked += 1
    assert checked > 30


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}, (
                link
            )
