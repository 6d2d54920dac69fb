"""`pontoon drill`: its faults, its guards, its clearing up, and that its checks can fail."""

import json
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from cluster import FAULT, is_running, wait_until
from guest import Guest
from network import CLIENT, FLOATING, Network, inside, make_switch, may_make_namespaces

PATIENT = ("--yes", "--max-stall", "60s")


@pytest.fixture
def whole(shared_cluster):
    """The module's cluster, which each test must leave healthy and without scratch."""
    yield shared_cluster
    shared_cluster.wait_for_health("ok")
    assert not scratch_volumes(shared_cluster)


def scratch_volumes(cluster):
    return [each["name"] for each in cluster.json("volume", "list")
            if each["name"].startswith("drill-")]


def drill_events(cluster):
    return [each["text"] for each in cluster.json("events") if each["kind"] == "drill"]


def is_stopped(pid):
    return "\nState:\tT" in Path(f"/proc/{pid}/status").read_text()


@contextmanager
def started(cluster, *args):
    with subprocess.Popen(cluster.command("drill", *args, *PATIENT, "--json"), env=cluster.env,
                          stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as drill:
        try:
            yield drill
        finally:
            drill.kill()


def finished(drill, status):
    output, errors = drill.communicate(timeout=120)
    assert drill.returncode == status and not FAULT.search(errors), errors
    assert len(errors.splitlines()) == status, errors
    return json.loads(output)


@contextmanager
def by_api(cluster, kind):
    """Yields a function that asks for a round, with none of the command's own care."""
    route = "/v1/drills/" + cluster.api("POST", "/v1/drills", {"kind": kind}).json["name"]
    yield lambda body=None, node=None: cluster.api("POST", f"{route}/rounds", body, node=node)
    assert cluster.api("POST", f"{route}/end", {"summary": "by hand"}).status == 200


def check_passed(report, rounds):
    assert (report["passed"], report["errors"], report["lost"]) == (True, 0, 0), report
    assert len(report["rounds"]) == rounds and report["lock_refusals"] > 0
    assert all(each["steps"] > 0 for each in report["rounds"])


@pytest.mark.parametrize("kind", ["transfer", "kill", "partition"])
def test_another_node_takes_over_and_the_report_says_so(whole, kind, tmp_path):
    leader, pids = whole.leader(), whole.pids()
    report = whole.json("drill", kind, "--rounds", 1, "--report", tmp_path / "report", *PATIENT)
    check_passed(report, 1)
    assert json.loads((tmp_path / "report").read_text()) == report
    only = report["rounds"][0]
    assert only["target"] == only["leader_before"] == leader != only["leader_after"]
    assert only["term_after"] > only["term_before"] and only["noticed"]
    assert report["health_after"] in ("ok", "degraded") and "unnoticed" not in report["summary"]
    assert report["began"] <= only["began"] <= only["ended"] <= report["ended"]
    version = whole.run("--version").stdout.split()[1]
    assert report["versions"]["members"] == dict.fromkeys(whole.nodes, version)
    restarted = [name for name, pid in whole.pids().items() if pid != pids[name]]
    assert restarted == [leader] * (kind == "kill")
    begins, strikes, ends = drill_events(whole)[-3:]
    assert begins == f"{report['name']} begins: {kind}"
    assert strikes == f"{report['name']}, round 1: {kind} of {leader}"
    assert ends == f"{report['name']} passed: {report['summary']}"


def test_a_pause_stops_the_process_and_a_long_stall_fails_the_drill(whole):
    pid = whole.pid(whole.leader())
    with subprocess.Popen(
            whole.command("drill", "pause", "--rounds", 1, "--duration", "1500ms", "--max-stall",
                          "20ms", "--yes", "--json"),
            env=whole.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as drill:
        wait_until(lambda: is_stopped(pid), "the freeze")
        report = finished(drill, 1)
    assert (report["passed"], report["errors"], report["lost"]) == (False, 0, 0)
    assert report["rounds"][0]["stall_ms"] > 20 and "--max-stall" in report["failure"]
    assert not is_stopped(pid) and " failed: " in drill_events(whole)[-1]


def test_a_data_server_is_killed_and_comes_back(whole):
    pids = whole.pids()
    report = whole.json("drill", "data-server", "--rounds", 1, *PATIENT)
    check_passed(report, 1)
    restarted = [name for name, pid in whole.pids().items() if pid != pids[name]]
    assert restarted == [report["rounds"][0]["target"]] and restarted[0] in whole.data_servers


def test_the_death_of_an_idle_data_server_is_awaited_whatever_the_duration(whole):
    whole.api("PATCH", "/v1/data-servers/ds3", {"duty": "maintenance"})
    report = whole.json("drill", "data-server", "--data-server", "ds3", "--duration", "100ms",
                        "--rounds", 1, *PATIENT)
    whole.api("PATCH", "/v1/data-servers/ds3", {"duty": "active"})
    check_passed(report, 1)
    assert report["rounds"][0]["noticed"]


@pytest.mark.long
def test_a_fault_that_brings_no_election_is_marked(make_cluster):
    cluster = make_cluster(data_servers=1)
    cluster.kill(*cluster.nodes)
    for name in cluster.nodes:
        config = cluster.dir / name / "config"
        config.write_text("election_timeout = 2s\n" + config.read_text())
    cluster.up()
    done = cluster.run("drill", "partition", "--duration", "100ms", "--rounds", 1, *PATIENT)
    assert " (unnoticed), leader" in done.stdout and "1 of 1 rounds (1 unnoticed)" in done.stdout


def test_it_asks_first_and_checks_its_flags_before_any_fault(whole, tmp_path):
    events = drill_events(whole)
    question = whole.fails("drill", "kill", expect=2)
    assert "--yes" in question and whole.status()["cluster"] in question
    for flags in (["--rounds", 0], ["--max-stall", "soon"], ["--duration", "2m"], ["--allow", "x"]):
        assert flags[0] in whole.fails("drill", "pause", "--yes", *flags, expect=2)
    assert "not on an NFSv4 mount" in whole.fails("drill", "kill", "--yes", "--mount", tmp_path)
    assert "cannot write" in whole.fails("drill", "kill", "--yes", "--report", tmp_path / "a/b")
    assert "no data server 'ds9'" in whole.fails("drill", "data-server", "--data-server=ds9", "-y")
    assert drill_events(whole) == events


def test_ctrl_c_leaves_no_scratch_and_no_dead_node(whole):
    pid = whole.pid(whole.leader())
    with started(whole, "kill", "--rounds", 1000) as drill:
        wait_until(lambda: not is_running(pid), "the kill")
        drill.send_signal(signal.SIGINT)
        report = finished(drill, 1)
    assert (report["passed"], report["failure"]) == (False, "interrupted")


def test_a_killed_command_leaves_a_report_and_no_dead_node_and_the_next_clears_up(whole, tmp_path):
    pid = whole.pid(whole.leader())
    with started(whole, "kill", "--rounds", 1000, "--report", tmp_path / "report"):
        wait_until(lambda: not is_running(pid), "the kill")
    report = json.loads((tmp_path / "report").read_text())
    assert not report["passed"] and "did not reach its end" in report["failure"]
    whole.wait_for_health("ok")
    [left] = scratch_volumes(whole)
    check_passed(whole.json("drill", "transfer", "--rounds", 1, *PATIENT), 1)
    assert any(text.startswith(f"{left} was abandoned") for text in drill_events(whole))


@pytest.mark.long
def test_a_scratch_directory_that_was_left_in_a_volume_is_cleared_up(whole):
    path = whole.api("POST", "/v1/drills", {"kind": "kill", "parent": "/data"}).json["path"]
    whole.run("fs", "mkdir", path)
    for name in (f"{path}/held", "/data/mine"):
        whole.run("fs", "put", "-", name, stdin=b"x")
    check_passed(whole.json("drill", "transfer", "--rounds", 1, *PATIENT), 1)
    assert [each["name"] for each in whole.json("fs", "ls", "/data")] == ["mine"]
    whole.run("fs", "rm", "/data/mine")


@pytest.mark.long
def test_a_second_drill_is_refused_and_harms_nothing(whole):
    with started(whole, "transfer", "--rounds", 1000) as first:
        [name] = wait_until(lambda: scratch_volumes(whole), "the scratch volume")
        assert f"{name} is under way" in whole.fails("drill", "kill", "--yes")
        first.send_signal(signal.SIGINT)
        assert finished(first, 1)["failure"] == "interrupted"


def overwrite(cluster, path):
    cluster.run("fs", "put", "-", path, stdin=b"other")


def remove(cluster, path):
    cluster.run("fs", "rm", path)


@pytest.mark.parametrize("harm, problem", [
    (overwrite, "does not hold"), pytest.param(remove, "is gone", marks=pytest.mark.long)])
def test_files_changed_behind_its_back_count_as_lost(whole, harm, problem):
    with started(whole, "transfer", "--rounds", 1000) as drill:
        [volume] = wait_until(lambda: scratch_volumes(whole), "the scratch volume")

        def harm_the_newest():
            """The command is stopped meanwhile, so in the end one is hit before it is read."""
            drill.send_signal(signal.SIGSTOP)
            listing = whole.run("fs", "ls", f"/{volume}", "--json", expect=None).stdout or "[]"
            steps = [int(each["name"][:-5]) for each in json.loads(listing)
                     if each["name"].endswith(".done")]
            if steps:
                harm(whole, f"/{volume}/{max(steps)}.done")
            drill.send_signal(signal.SIGCONT)
            try:
                return drill.wait(1)
            except subprocess.TimeoutExpired:
                return False
        wait_until(harm_the_newest, "the drill to fail", 100)
        report = finished(drill, 1)
    assert report["lost"] > 0 and not report["passed"]
    assert any(problem in text for text in report["problems"]), report


def test_a_lock_that_is_taken_away_counts_as_lost(whole):
    with started(whole, "transfer", "--rounds", 1000) as drill:
        [lock] = wait_until(lambda: whole.json("locks"), "the lock")
        wait_until(lambda: ", round " in drill_events(whole)[-1], "a round")
        drill.send_signal(signal.SIGSTOP)
        whole.run("client", "evict", lock["client"], "--yes")
        wait_until(lambda: not whole.json("locks"), "the lock to go")
        drill.send_signal(signal.SIGCONT)
        report = finished(drill, 1)
    assert report["lost"] > 0 and not report["passed"]
    assert any("given the lock" in text for text in report["problems"]), report


def test_the_server_refuses_a_fault_that_would_cost_the_quorum(whole):
    leader, follower = whole.leader(), whole.followers()[0]
    with by_api(whole, "kill") as ask:
        assert whole.api("POST", "/v1/drills", {"kind": "pause"}).status == 409
        assert "does not lead" in ask({"target": follower}).json["detail"]
        whole.freeze(follower)  # The leader has not noticed yet.
        answer = ask(node=leader)
        assert answer.status == 409 and f"bring back {follower}" in answer.json["detail"]
    whole.kill(follower)
    assert "would cost the quorum" in whole.fails("drill", "pause", "--yes")
    assert is_running(whole.pid(leader))
    whole.up()


def test_faults_do_not_add_up_and_expire_with_no_one_to_end_them(whole):
    first = whole.leader()
    with by_api(whole, "pause") as ask:
        assert ask({"duration_ms": 61000}).status == 400
        assert ask({"duration_ms": 2000}).status == 200
        wait_until(lambda: is_stopped(whole.pid(first)), "the freeze")
        answer = ask()
        assert answer.status == 409 or not is_stopped(whole.pid(first))
        wait_until(lambda: not is_stopped(whole.pid(first)), "the thaw")


def test_the_server_refuses_a_fault_that_would_cost_a_last_copy(whole):
    whole.run("volume", "create", "single", "--copies", 1)
    whole.run("fs", "put", "-", "/single/only", stdin=b"precious")
    holder = whole.settled_segments("/single/only")[0]["copies"][0]["server"]
    pid = whole.pid(holder)
    refusal = whole.fails("drill", "data-server", "--data-server", holder, "--yes")
    assert "last copy" in refusal and "/single/only" in refusal and is_running(pid)
    whole.run("volume", "delete", "single", "--yes")


def test_servers_must_allow_it_and_local_up_does_for_an_older_directory(make_cluster):
    cluster = make_cluster(nodes=1, data_servers=2)
    configs = {name: cluster.dir / name / "config" for name in cluster.pids()}

    def restart_without_the_key(*names):
        cluster.kill(*names)
        for name in names:
            configs[name].write_text(configs[name].read_text().replace("allow_drills = true\n", ""))
            cluster.restart(name)
        cluster.leader()
        wait_until(lambda: cluster.log("ds1").count("serving") == 2, "ds1 to listen")

    restart_without_the_key("ds1", "mds1")
    assert "mds1 does not allow drills" in cluster.fails("drill", "kill", "--yes")
    cluster.kill("mds1")
    cluster.up()
    assert "needs at least three" in cluster.fails("drill", "kill", "--yes")
    assert "ds1 does not allow drills" in cluster.fails("drill", "data-server", "--yes",
                                                        "--data-server", "ds1")
    configs["ds2"].write_text(configs["ds2"].read_text().replace("= true", "= false"))
    cluster.up()
    assert "allow_drills = true" in configs["ds1"].read_text()
    assert "true" not in configs["ds2"].read_text() and not scratch_volumes(cluster)


@pytest.mark.long
def test_a_stock_server_is_cut_off_for_a_while(stock_server, make_cluster):
    cluster = make_cluster(nodes=1, data_servers=1)
    cluster.run("ds", "add", "nas", stock_server)
    report = cluster.json("drill", "data-server", "--data-server", "nas", "--rounds", 2, *PATIENT)
    check_passed(report, 2)
    assert [each["fault"] for each in report["rounds"]] == ["cut-off"] * 2
    assert sum("a drill has cut it off" in each["text"] for each in cluster.json("events")) == 2


@pytest.mark.long
def test_the_example_cluster_through_its_floating_address(sanitized_programs, tmp_path):
    if not may_make_namespaces():
        pytest.skip("network namespaces need root")
    (tmp_path / "ds.conf").write_text(f"listen = {CLIENT}:20491\ndata_dir = {tmp_path}/ds\n")
    with inside(None), closing(Network(
            sanitized_programs, tmp_path, "three-nodes",
            lambda text: text.replace("allow_drills = false", "allow_drills = true"))) as network:
        make_switch()
        network.spawn("ds", sanitized_programs / "pontoon-ds", "--config", tmp_path / "ds.conf")
        network.up()
        wait_until(lambda: "serving" in network.log("ds"), "the data server")
        network.pontoon("ds", "add", "ds", f"pontoon://{CLIENT}:20491")
        for kind in ("transfer", "pause", "partition", "kill"):
            leader = network.leader()
            with ThreadPoolExecutor() as pool:
                drill = pool.submit(network.pontoon, "drill", kind, "--rounds", "1", "--json",
                                    *PATIENT)
                if kind == "kill":
                    assert network.processes[leader].wait(60) == -signal.SIGKILL
                    network.start(leader)
                report = json.loads(drill.result())
            check_passed(report, 1)
            assert report["nfs"] == [f"{FLOATING}:2049"]


@pytest.mark.long
@pytest.mark.guest
def test_through_a_kernel_mount_with_a_supervisor(make_cluster, programs, tmp_path):
    cluster = make_cluster(sanitized=False)
    shutil.copy(programs / "pontoon", tmp_path)
    shutil.copy(cluster.config, tmp_path)
    guest = Guest("6.12", tmp_path)

    def drill(kind, mount):
        guest.start(f"""cd {tmp_path}; ./pontoon drill {kind} --rounds 1 --mount {mount} --json \\
            --config client.conf --timeout 120s {" ".join(PATIENT)}""")
        while not guest.has_finished():
            for name, pid in cluster.pids().items():
                if not is_running(pid):
                    cluster.restart(name)
            time.sleep(0.2)
        report = json.loads(guest.finish())
        assert not scratch_volumes(cluster) and not cluster.json("fs", "ls", "/data")
        return report

    try:
        guest.run(f"""mkdir /tmp/top; options=vers=4.2,port={cluster.port}
            mount -t nfs -o $options 127.0.0.1:/ /tmp/top
            mount -t nfs -o $options 127.0.0.1:/data /mnt""")
        for kind, mount in (("kill", "/tmp/top"), ("pause", "/tmp/top"), ("partition", "/mnt"),
                            ("transfer", "/mnt"), ("data-server", "/tmp/top")):
            check_passed(drill(kind, mount), 1)
    finally:
        guest.close()
