from pathlib import Path
from typing import Annotated

import typer


def command(
    pods: Annotated[int, typer.Option(min=100, max=30_000, help="About how many pods to run.")] = 10_000,
    kills: Annotated[int, typer.Option(min=0, max=1000, help="How often to kill -9 the leader.")] = 8,
    seed: Annotated[int, typer.Option(min=0, help="Of the workload and the faults' moments.")] = 0,
    rate: Annotated[float, typer.Option(min=1, max=1000, help="Pods that arrive each second.")] = 20,
    out: Annotated[Path | None, typer.Option(dir_okay=False, help="Write the findings here as JSON.")] = None,
) -> None:
    """Run pods on a local cluster through crashes, an API server restart and a failover. Needs Linux."""
    import msgspec

    from allocator.own_files import OwnFile
    from benchmarks.harness.soak import soak

    file = out and OwnFile(out, rb'\A\{"pods":\d+,"seed":\d+,"speed":')
    if file:
        file.check()
    findings = soak(pods, kills, seed, rate, typer.echo)
    if file:
        file.write(msgspec.json.encode(findings))
    typer.echo(f"\n{findings.pods:,} pods and {findings.resizes:,} resizes in {findings.seconds:.0f} s")
    for note in findings.notes:
        typer.echo(note)
    verdicts = {True: "ok", False: "FAIL", None: "not judged"}
    for passed, text in findings.checks():
        typer.echo(f"{verdicts[passed]:<11}{text}")
    raise typer.Exit(any(passed is False for passed, _ in findings.checks()))
