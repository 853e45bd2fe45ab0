from pathlib import Path
from typing import Annotated, Any

import typer

MACHINE_CORES = 96  # the paper's unit of size: one machine of Alibaba's trace


def job_sizes(trace: Path | None) -> Any:
    """A trace's job sizes, in machines."""
    if trace is None:
        return None
    from trace_replay import traces

    return traces.read(trace).workload.job_size / MACHINE_CORES


def command(
    out: Annotated[Path, typer.Option(help="The model file to write.")] = Path("clstm.safetensors"),
    steps: Annotated[int, typer.Option(min=1, help="About 15 a second on one core.")] = 1500,
    seed: Annotated[int, typer.Option(min=0, max=2**63 - 1)] = 0,
    trace: Annotated[Path | None, typer.Option(help="Draw job sizes from this trace.")] = None,
) -> None:
    """Train the CLSTM. If it is stopped, the same command carries on."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress
    from rich.table import Table

    from allocator.solvers.training import train

    sizes = job_sizes(trace)
    console = Console(stderr=True)
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console) as progress:
        task = progress.add_task("Training", total=steps)

        def show(step: int, loss: float) -> None:
            progress.update(task, completed=step, description=f"Training, loss {loss:.2f}")
            if not console.is_terminal and step % 100 == 0:
                console.print(f"step {step} of {steps}: loss {loss:.2f}", highlight=False)

        scores = train(out, steps, seed, sizes, show)

    table = Table("Unseen problems of 10 jobs", "Gain, mean", "5th percentile", box=None)
    for name, score in scores.items():
        table.add_row(name, f"{score['mean']:.4f}", f"{score['p5']:.4f}")
    Console().print(table)
    typer.echo(f"Wrote {out}. Use it with `cpushare solve --model`, or set CPUSHARE_MODEL.")
