"""Write results.json, jobs.csv and report.html."""

import json
from itertools import compress
from pathlib import Path

import jinja2
import numpy as np
import pandas as pd

from allocator.own_files import OwnFile
from trace_replay.results import columns
from trace_replay.results.summary import JOB_SIZES, Document, Results
from trace_replay.traces.tables.cells import as_text

JOB_COLUMNS = ("arrival_s", "jct_s", "unlimited_jct_s", "slowdown", "mean_wait_s", "utility")


def own_files(folder: Path) -> tuple[OwnFile, OwnFile, OwnFile]:
    return (
        OwnFile(folder / "results.json", rb'\A\{\s*"format_version": \d+,\s*"complete": \w+,\s*"errors":'),
        OwnFile(
            folder / "jobs.csv", rb"\Aload,seed,policy,job,pods," + ",".join(JOB_COLUMNS).encode() + b"[\r,]"
        ),
        OwnFile(folder / "report.html", rb"<title>cpushare replay"),
    )


def write_results(results: Results, document: Document, folder: Path) -> None:
    figures, jobs, report = own_files(folder)
    figures.write(results_json(document))
    jobs.write(jobs_csv(results))
    report.write(report_html(results, document))


def results_json(document: Document) -> str:
    return json.dumps(document, indent=1, allow_nan=False) + "\n"


def jobs_csv(results: Results) -> str:
    tables = []
    for load in results.cases:
        for name, contender in results.best(load).items():
            for case, run in results.finished(load, contender):
                workload, ideal = case.scenario.workload, case.unlimited.completion
                timed = workload.job_timed
                figures = (
                    workload.job_arrival[timed],
                    run.completion,
                    ideal,
                    run.completion / ideal,
                    run.wait,
                    run.utility,
                )
                table = {"load": load, "seed": case.scenario.seed, "policy": as_text(name)}
                table |= {
                    "job": [as_text(job) for job in compress(workload.job_name, timed)],
                    "pods": run.pods,
                }
                table |= dict(zip(JOB_COLUMNS, np.round(figures, 4), strict=True))
                if workload.namespaces:
                    names = np.array([as_text(namespace) for namespace in workload.namespaces], object)
                    table["namespace"] = names[workload.job_namespace[timed]]
                tables.append(pd.DataFrame(table))
    return pd.concat(tables).to_csv(index=False, lineterminator="\r\n")


def report_html(results: Results, document: Document) -> str:
    from trace_replay.results import plots  # matplotlib takes half a second to load

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    page = environment.get_template("report.html").render(
        document=document,
        columns=columns,
        sizes=JOB_SIZES,
        colours=plots.colours(results.policies),
        by_load=plots.delay_by_load(results, document) if len(document["loads"]) > 1 else None,
        sections=[(load, list(plots.plots_of_load(results, load))) for load in document["loads"]],
    )
    return page.lstrip()
