"""The alert rules and the Deployment, against what real processes serve."""

import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from haspassed import Subscriber
from haspassed.cli import haspassed as command_line
from haspassed.testing.node import free_port
from tests.support.needs import need
from tests.support.processes import HASPASSED, until

EXAMPLES = Path(__file__).parents[2] / "examples"
MONITORING = EXAMPLES / "monitoring"
RULES = [
    rule
    for group in yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"]
    for rule in group["rules"]
]
DEPLOYMENT = yaml.safe_load((EXAMPLES / "kubernetes/clock.yaml").read_text())["spec"]
POD = DEPLOYMENT["template"]
[CONTAINER] = POD["spec"]["containers"]
HTTP = httpx.Client(trust_env=False, timeout=20, headers={"Connection": "close"})


def get(port, path):
    """The body, once the route answers 200."""
    with suppress(httpx.HTTPError):
        return HTTP.get(f"http://127.0.0.1:{port}{path}").raise_for_status().text


def samples(port, path="/metrics"):
    families = text_string_to_metric_families(get(port, path) or "")
    return {sample.name: sample for family in families for sample in family.samples}


@pytest.mark.parametrize("arguments", ["check rules --lint-fatal alerts.yaml", "test rules alerts_test.yaml"])
def test_promtool_passes_the_rules(arguments):
    promtool = need(shutil.which("promtool"), "promtool")
    result = subprocess.run([promtool, *arguments.split()], cwd=MONITORING, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_alert_is_seen_to_fire_and_is_in_the_readme():
    tests = yaml.safe_load((MONITORING / "alerts_test.yaml").read_text())["tests"]
    fired = {case["alertname"] for test in tests for case in test["alert_rule_test"] if "exp_alerts" in case}
    listed = set(re.findall(r"`(Haspassed\w+)`", (MONITORING / "README.md").read_text()))
    assert fired == listed == {rule["alert"] for rule in RULES}


async def test_the_rules_name_metrics_and_labels_that_are_exported(haspassed_exchange, spawn, tmp_path):
    haspassed_exchange.subscribers.add("billing")
    flags = ["--broker", haspassed_exchange.url, "--exchange", haspassed_exchange.exchange, "--http"]
    clock, subscriber = free_port(), free_port()
    spawn(*HASPASSED, "run", "--units", "second", *flags, clock)
    settings = {"DATABASE_URL": f"sqlite:///{tmp_path}/billing.db"}
    earlier = Subscriber("billing", zone="UTC", store=settings["DATABASE_URL"])
    await earlier.countdown("gone")(print).start("key", days=1)
    await earlier.publish("unheard-of")
    await earlier._access.store.close()
    (tmp_path / "app.py").write_text(
        "from billing import billing\nfrom haspassed import Retry\n"
        "billing.countdown('dunning', retry=Retry(['1d'], on=KeyError))(print)\n"
        "billing.schedule('* * * * * *', name='pulse')(id)"
    )
    settings["PYTHONPATH"] = EXAMPLES / "insurance"
    spawn(*HASPASSED, "subscribe", "app:billing", *flags, subscriber, env=settings, cwd=tmp_path)
    await until(
        lambda: (
            {
                "haspassed_heard_lag_seconds",
                "haspassed_events_with_no_receiver",
                "haspassed_last_success_timestamp_seconds",
            }
            <= {*samples(subscriber)}
        ),
        90,
    )

    exported = samples(clock) | samples(subscriber)
    for rule in RULES:
        metrics = set(re.findall(r"haspassed_\w+", rule["expr"]))
        labels = set(re.search(r"by \((.*?)\)", rule["expr"])[1].split(", "))
        assert metrics
        assert metrics <= set(exported)
        assert all(labels <= {"job", *exported[metric].labels} for metric in metrics)


async def test_the_deployments_replicas_start_and_answer_its_probes(haspassed_exchange, spawn):
    variables = {each["name"]: each.get("value") for each in CONTAINER["env"]}
    assert set(variables) <= {option.envvar for option in command_line.commands[CONTAINER["args"][0]].params}
    assert DEPLOYMENT["selector"]["matchLabels"].items() <= POD["metadata"]["labels"].items()
    [port], scrape = CONTAINER["ports"], POD["metadata"]["annotations"]
    assert variables["HASPASSED_HTTP"] == f"0.0.0.0:{port['containerPort']}"
    assert scrape["prometheus.io/port"] == str(port["containerPort"])

    ports = [free_port() for _ in range(DEPLOYMENT["replicas"])]
    for each in ports:
        here = {
            "HASPASSED_BROKER": haspassed_exchange.url,
            "HASPASSED_EXCHANGE": haspassed_exchange.exchange,
            "HASPASSED_HTTP": f"127.0.0.1:{each}",
        }
        spawn(*HASPASSED, *CONTAINER["args"], env=variables | here)
    probes = [CONTAINER[f"{kind}Probe"]["httpGet"] for kind in ("startup", "liveness", "readiness")]
    assert {probe["port"] for probe in probes} == {port["name"]}
    await until(lambda: all(get(each, probe["path"]) for each in ports for probe in probes), 90)

    def leaders():
        return [samples(each, scrape["prometheus.io/path"])["haspassed_leader"].value for each in ports]

    await until(lambda: sorted(leaders()) == [0, 1])
