"""A real Prometheus with the chart's alerts, and the dashboard's queries."""

import json
import re

import urllib3
import yaml

from deploy.render import CHART
from trace_replay.clusters.control_plane.processes import answers

ALERTS = CHART / "files/alerts.yaml"
_PANELS = json.loads((CHART / "files/dashboard.json").read_text())["panels"]
# Each query, and the labels that its legend shows.
DASHBOARD = {
    target["expr"].replace("$__rate_interval", "10m").replace("$namespace", ".*"): set(
        re.findall(r"{{(\w+)}}", target["legendFormat"])
    )
    for panel in _PANELS
    for target in panel.get("targets", ())
}


def start_prometheus(processes, binary, target, **scraping):
    """Returns a function that evaluates PromQL, to a list of labels and values. Its `url` is the server's."""
    configuration = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(ALERTS)],
        "scrape_configs": [{"job_name": "cpushare", "static_configs": [{"targets": [target]}], **scraping}],
    }
    (processes.directory / "prometheus.yaml").write_text(yaml.safe_dump(configuration))
    address = f"127.0.0.1:{processes.free_port()}"
    flags = [f"--config.file={processes.directory}/prometheus.yaml", f"--web.listen-address={address}"]
    server = processes.start(
        "prometheus", [binary, *flags, f"--storage.tsdb.path={processes.directory}/series"]
    )
    server.wait_until(lambda: answers(f"http://{address}/-/ready"))

    def query(expression):
        reply = urllib3.request("GET", f"http://{address}/api/v1/query", fields={"query": expression}).json()
        assert reply["status"] == "success", (expression, reply)
        return [(series["metric"], float(series["value"][1])) for series in reply["data"]["result"]]

    query.url = f"http://{address}"
    return query
