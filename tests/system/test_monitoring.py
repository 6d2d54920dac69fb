"""Metrics, the alerts and the board that read them, and JSON logs."""

import json
import re
import subprocess
from pathlib import Path

import pytest

import nfs4
from cluster import wait_until
from nfs4 import Client, op, pack
from scrape import Scrape

ROOT = Path(__file__).resolve().parents[2]
CONFIGS = ROOT / "configs" / "monitoring"
RULES = (CONFIGS / "alerts.yml").read_text()
ALERTS = re.findall(r"- alert: (\w+)", RULES)
METRIC = re.compile(r"\b(?:pontoon|process)_\w+")
MIB = 2**20
NXIO, ILLEGAL, LAYOUTUNAVAILABLE = 6, 10044, 10059


def promtool(*args, text=None):
    done = subprocess.run(["promtool", *map(str, args)], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def board_queries():
    board = json.loads((CONFIGS / "grafana.json").read_text())
    return [target["expr"].replace("$__rate_interval", "1m").replace("$job", "pontoon")
            for panel in board["panels"] for target in panel.get("targets", [])]


def layoutstats(layout, read, written, age_ms):
    def latency(size):
        return pack("QQQQQQIQI", 0, 0, size // 4096, size, 0, 0, 0, 0, size * 100)
    body = pack("sssxxQII", "tcp", "127.0.0.1.0.1", layout.handle, latency(read), latency(written),
                0, age_ms * 10**6, 0)
    return op(65, pack("QQxQQQQxIs", 0, 8, layout.stateid, 0, 0, 0, 0, layout.device,
                       nfs4.FLEX_FILES, body))


@pytest.fixture(scope="module")
def watched(make_module_cluster):
    """Its tests leave it healthy. Its processes log JSON."""
    cluster = make_module_cluster()
    cluster.down()
    for name in cluster.nodes + cluster.data_servers:
        config = cluster.dir / name / "config"
        config.write_text("log_format = JSON\n" + config.read_text())
        (cluster.dir / name / "log").rename(cluster.dir / name / "text-log")
    cluster.up()
    Client(cluster.port).put("/data/first", b"contents")
    wait_until(lambda: Scrape(cluster)("data_server_up") == 3, "the data servers' figures")
    return cluster


def test_promtool_accepts_the_rules_and_the_boards_queries(tmp_path):
    promtool("check", "config", "--lint-fatal", CONFIGS / "prometheus.yml")
    rules = [{"record": f"query{n}", "expr": query} for n, query in enumerate(board_queries())]
    (tmp_path / "board.yml").write_text(json.dumps({"groups": [{"name": "b", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "board.yml")


def test_each_alert_fires_when_it_should_and_has_a_runbook_entry():
    cases = Path(__file__).with_name("alert_cases.yml")
    promtool("test", "rules", cases)
    assert set(re.findall(r'alertname="(\w+)"', cases.read_text())) == set(ALERTS)
    assert re.findall(r"^### (\w+)$", (ROOT / "docs/runbook.md").read_text(), re.M) == ALERTS


def test_all_that_the_rules_board_and_manual_name_is_served(watched):
    served = Scrape(watched)
    manual = (ROOT / "docs/monitoring.md").read_text()
    for text in (RULES, "\n".join(board_queries())):
        assert set(METRIC.findall(text)) - served.names == set()
        for kind in re.findall(r'kind="(.*?)"', text):
            assert f'pontoon_events_total{{kind="{kind}"}}' in served.text
    families = set(re.findall(r"^# TYPE pontoon_(\w+)", served.text, re.M))
    rows = re.findall(r"^\| (`.*?) \|", manual.split("## Metrics")[1].split("\n## ")[0], re.M)
    assert set(re.findall(r"`(\w+)", " ".join(rows))) == families


def test_promtool_accepts_every_nodes_metrics(watched):
    for node in watched.nodes:
        scrape = Scrape(watched, node)
        promtool("check", "metrics", text=scrape.text)
        assert scrape("raft_log_sync_seconds_count") > 0 and scrape("rocksdb_file_bytes") > 0
        assert ("pontoon_data_server_up" in scrape.names) == (node == watched.leader())
        wait_until(lambda: Scrape(watched, node)("data_servers") == 3, "a follower's census")


def test_operations_are_counted_and_timed(watched):
    client = Client(watched.port)
    before = Scrape(watched)
    for number in range(5):
        client.run(*nfs4.walk("/data"), nfs4.mkdir(f"counted-{number}"))
    assert client.attempt(*nfs4.walk("/data/absent")) == "NOENT"
    client.attempt(op(12345))
    after = Scrape(watched)

    def growth(name, **labels):
        return after(name, **labels) - before(name, **labels)
    assert growth("nfs_operations_total", operation="CREATE") == 5
    assert growth("nfs_operations_total", operation="LOOKUP") == 7
    assert growth("nfs_errors_total", operation="LOOKUP") == 1
    assert growth("nfs_errors_total", operation="other") == 1 and growth("nfs_errors_total") == 2
    assert growth("nfs_request_seconds_count", operation="CREATE") == 5
    assert growth("nfs_request_seconds_count", operation="LOOKUP") == 1
    assert growth("nfs_request_seconds_sum", operation="CREATE") > 0
    assert growth("raft_commit_seconds_count") >= 5
    assert after("clients") >= 1 and after("client_connections") >= 1


def test_a_clients_reports_are_counted_once_for_their_server(watched):
    client = Client(watched.port)
    file, opened = client.open("/data/first")
    layout = client.run(file, nfs4.layoutget(opened, mode=nfs4.READ))[-1]
    copies = watched.settled_segments("/data/first")[0]["copies"]
    failure = op(64, pack("QQxIxII", 0, 8, layout.stateid, 1, layout.device, NXIO, 25))
    for report in (layoutstats(layout, MIB, 0, 1), layoutstats(layout, 3 * MIB, 4096, 2), failure):
        client.exchange(client.prepare(file, report, minor=2)).checked()
    scrape = Scrape(watched)
    [server] = [copy["server"] for copy in copies
                if scrape("layoutstats_reads_total", server=copy["server"])]
    assert scrape("layoutstats_read_bytes_total", server=server) == 3 * MIB
    assert scrape("layoutstats_read_seconds_total") == pytest.approx(3 * MIB / 1e7, abs=1e-5)
    assert scrape("layoutstats_writes_total") == 1
    assert scrape("layouterror_unreachable_total", server=server) == 1


def test_a_dead_data_server_shows_with_the_copies_on_it(watched):
    victim = watched.settled_segments("/data/first")[0]["copies"][0]["server"]
    wait_until(lambda: Scrape(watched)("data_server_used_bytes", server=victim) == len(b"contents"),
               "the census")
    assert Scrape(watched)("unreachable_copies") == 0
    watched.kill(victim)
    wait_until(lambda: Scrape(watched)("unreachable_copies") == 1, "the copy to be missed")
    scrape = Scrape(watched)
    assert (scrape("data_server_up", server=victim), scrape("data_servers_down")) == (0, 1)
    assert scrape("events_total", kind="data-server-down") >= 1
    watched.up()
    wait_until(lambda: Scrape(watched)("unreachable_copies") == 0, "the server's return")


def test_every_line_of_a_json_log_parses_last_words_too(watched):
    for name, program in (("mds1", "pontoon-mds"), ("ds1", "pontoon-ds")):
        twin = subprocess.run([watched.programs / program, "--config",
                               watched.dir / name / "config"],
                              capture_output=True, text=True, timeout=30)
        assert twin.returncode == 1 and json.loads(twin.stderr)["level"] == "error"
        lines = [json.loads(line) for line in watched.log(name).splitlines()]
        assert {tuple(line) for line in lines} == {("time", "level", "source", "message")}
    assert json.loads(watched.log("mds2").splitlines()[0])["source"] == "mds2"


def test_a_client_that_keeps_failing_to_connect_is_refused_write_layouts(watched):
    client, other = Client(watched.port), Client(watched.port)
    client.put("/data/walled", b"contents")
    file, opened = client.open("/data/walled")
    layout = client.run(file, nfs4.layoutget(opened, mode=nfs4.READ))[-1]
    failure = op(64, pack("QQxIxII", 0, 8, layout.stateid, 1, layout.device, NXIO, ILLEGAL))
    grants = []

    def is_refused():
        client.exchange(client.prepare(file, failure, minor=2)).checked()
        grants.append(client.exchange(client.prepare(file, nfs4.layoutget(layout.stateid))).status)
        return grants[-1] == LAYOUTUNAVAILABLE
    wait_until(is_refused, "a refusal")
    assert grants[0] == 0
    client.run(file, nfs4.layoutreturn(layout.stateid), nfs4.write(0, b"new", opened))
    other.run(file, nfs4.layoutget(other.open("/data/walled")[1]))
    assert other.get("/data/walled") == b"newtents"
