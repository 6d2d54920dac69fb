"""Tokens, their roles, the audit log and the limits on a request."""

import http.client
import json
import re
import socket
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
ROUTES = re.findall(r'\{ "([A-Z]+)", "(/\S+)",\s+\w+,([^}]*)}',
                    (ROOT / "mds/control/control.c").read_text())
GUARDED = [(method, path) for method, path, flags in ROUTES if "ROUTE_PUBLIC" not in flags]
A, B = "/v1/volumes/team-a", "/v1/volumes/team-b"


@pytest.fixture(scope="module")
def site(make_module_cluster):
    """Two teams, each with a file and a snapshot, and a token of each kind."""
    cluster = make_module_cluster(data_servers=1)
    for team in ("team-a", "team-b"):
        cluster.run("volume", "create", team, "--keep-versions", 2)
        cluster.run("fs", "put", "-", f"/{team}/f", stdin=team.encode())
        cluster.run("snapshot", "create", f"{team}@s")
    cluster.tokens = {
        name: cluster.json("token", "create", name, "--role", *rest)["token"] for name, *rest in (
            ("job", "operator", "--volume", "team-a*"), ("reader", "reader"),
            ("revoked", "admin"), ("deputy", "admin"))}
    cluster.run("token", "revoke", "revoked")
    cluster.leading = cluster.leader()
    return cluster


def ask(site, who, method, path, body=None, key=None):
    return site.api(method, path, body, token=site.tokens.get(who, who), node=site.leading,
                    headers={"Idempotency-Key": key} if key else None)


def state(site):
    paths = ("/v1/volumes", f"{A}/snapshots", f"{B}/snapshots", f"{B}/diff?old=s", "/v1/tokens",
             f"{A}/diff?old=s", "/v1/config", "/v1/objectives", "/v1/audit")
    return [site.api("GET", path, node=site.leading).json for path in paths]


@pytest.fixture
def unchanged(site):
    before = state(site)
    yield
    assert state(site) == before


def fill(path, volume):
    return path.replace("*", volume, 1).replace("*", "s")


def test_no_route_takes_a_missing_wrong_or_revoked_token(site, unchanged):
    good = site.tokens["deputy"]
    assert len(GUARDED) > 60
    for token in ("", "revoked", good[:-1], good + "0", good.replace("_4_", "_99_")):
        for method, path in GUARDED:
            assert ask(site, token, method, fill(path, "team-a"), {"name": "x"}).status == 401, path
    assert ask(site, "deputy", "GET", "/v1/tokens").status == 200


def test_a_reader_changes_nothing_and_sees_no_secret(site, unchanged):
    for method, path in GUARDED:
        answer = ask(site, "reader", method, fill(path, "team-a"), {"name": "x"})
        assert method == "GET" or answer.status == 403, path
        assert site.token.encode() not in answer.body and b"PRIVATE KEY" not in answer.body
    for path in ("/v1/members/mds1/config", "/v1/tokens"):
        assert ask(site, "reader", "GET", path).status == 403
    for path in ("/v1/status", f"{B}/snapshots", "/v1/events", "/v1/audit", f"{B}/exports"):
        assert ask(site, "reader", "GET", path).status == 200


def test_no_route_lets_an_operator_at_another_team(site, unchanged):
    body = {"name": "team-b", "path": "/team-b/f", "from": "/team-b/f", "to": "/team-b/g"}
    for method, path in GUARDED:
        answer = ask(site, "job", method, fill(path, "team-b") + "?path=/team-b/f", body)
        if method != "GET" or path.startswith("/v1/volumes/"):
            assert answer.status == 403, path
        assert answer.status != 200 or b"team-b" not in answer.body, path
    assert [volume["name"] for volume in ask(site, "job", "GET", "/v1/volumes").json] == ["team-a"]


def test_an_operator_is_refused_however_the_other_volume_is_named(site, unchanged):
    for method, path, body in (
        ("POST", "/v1/volumes/team-%62/snapshots", {"name": "x"}),
        ("POST", f"{A}/snapshots/s/clone", {"name": "team-b2"}),
        ("POST", f"{B}/snapshots/s/clone", {"name": "team-a2"}),
        ("POST", f"{A}/snapshots/s/restore", {"path": "/f", "to": "/team-b/g"}),
        ("POST", f"{A}/snapshots/s/restore", {"path": "/f", "to": "//team-b/g"}),
        ("POST", f"{B}/snapshots/s/restore", {"path": "/f", "to": "/team-a/g"}),
        ("POST", "/v1/clone", {"from": "/team-b/.snapshot/s/f", "to": "/team-a/g"}),
        ("POST", "/v1/clone", {"from": "/team-a/f", "to": "/team-b/g"}),
        ("POST", "/v1/versions/restore", {"path": "/team-b/f", "name": "@s", "to": "/team-a/g"}),
        ("POST", "/v1/versions/restore", {"path": "/team-a/f", "name": "@s", "to": "/team-b/g"}),
        ("GET", "/v1/explain?path=/team-a/f&path=/team-b/f", None),
        ("POST", "/v1/protection", {"path": "/team-a"}),
        ("GET", "/v1/objectives", None),
        ("DELETE", A + "?recursive=true", None),
        ("PATCH", A, {"allow": ["0.0.0.0/0"]}),
        ("POST", f"{A}/rename", {"name": "team-a2"}),
        ("POST", "/v1/tokens", {"name": "mine", "role": "admin"}),
    ):
        assert ask(site, "job", method, path, body).status == 403, (path, body)
    for path, body in (
        ("/v1/clone", {"from": "/team-a/../team-b/f", "to": "/team-a/g"}),
        ("/v1/clone", {"from": "/team-a/f", "to": "/team-a/../team-b/g"}),
        (f"{A}/snapshots/s/restore", {"path": "../../../team-b/f", "to": "/team-a/g"}),
        (f"{A}%2F..%2Fteam-b/snapshots/s/restore", {"path": "f", "to": "/team-a/g"}),
    ):
        assert ask(site, "job", "POST", path, body).status in (400, 404), body


def test_an_idempotency_key_belongs_to_its_token(site):
    request = ("POST", f"{B}/snapshots", {"name": "keyed"}, "same")
    assert ask(site, "deputy", *request).status == 201
    assert ask(site, "job", *request).status == 403
    assert ask(site, site.token, *request).status == 409
    assert ask(site, "job", "POST", f"{A}/snapshots", {"name": "keyed"}, "same").status == 201
    assert ask(site, "deputy", *request).status == 201


def test_a_job_snapshots_clones_and_restores_and_all_of_it_is_logged(site, tmp_path):
    config = tmp_path / "job.conf"
    config.write_text(site.config.read_text().replace(site.token, site.tokens["job"]))
    commands = ("snapshot create team-a@epoch", "clone team-a@epoch team-a-try",
                "snapshot restore team-a@s /f --to /team-a-try/old",
                "snapshot rollback team-a@s --yes", "volume delete team-a-try --yes")
    for command in commands:
        site.run(*command.split(), "--config", config)
    assert "team-b" in site.fails("snapshot", "create", "team-b@x", "--config", config)
    assert "clones" in site.fails("volume", "delete", "team-a", "--yes", "--config", config)
    entries = site.json("audit", "--last", len(commands))
    assert {(each["token"], each["address"], each["outcome"]) for each in entries} == {
        ("job", "127.0.0.1", "done")}
    assert entries[0]["request"] == f'POST {A}/snapshots {{"name":"epoch"}}'
    assert entries[-1]["request"].startswith(f"DELETE {A}-try")
    assert "team-a-try" in site.run("audit").stdout
    assert re.search(r"job +operator .* team-a\*", site.run("token", "list").stdout)


def test_an_operator_deletes_no_renamed_volume_and_no_split_clone(site, tmp_path):
    config = tmp_path / "job.conf"
    config.write_text(site.config.read_text().replace(site.token, site.tokens["job"]))
    for command in ("volume create team-a-old", "snapshot create team-a-old@s",
                    "clone team-a-old@s team-a-split", "volume split team-a-split",
                    "clone team-a-old@s team-a-clone", "snapshot create team-a-clone@s",
                    "snapshot rollback team-a-clone@s",
                    "snapshot rollback team-a-old@s", "volume rename team-a-old team-a-new"):
        site.run(*command.split(), "--yes")
    for name in "team-a-new", "team-a-split":
        assert "clones" in site.fails("volume", "delete", name, "--recursive", "--yes",
                                      "--config", config)
        site.run("volume", "delete", name, "--recursive", "--yes")
    site.run("volume", "delete", "team-a-clone", "--recursive", "--yes", "--config", config)


def test_no_token_or_password_is_stored_or_logged(site):
    site.api("POST", "/v1/scrub?source=s3://me:hunter2@host/b%3Fsig=hunter2&api_key=hunter2")
    site.api("GET", "/v1/members/mds1/config")
    scrub, config = (each["request"] for each in site.json("audit", "--last", 2))
    assert "@host/b" in scrub and config == "GET /v1/members/mds1/config"
    stored = b"".join(file.read_bytes() for file in (site.dir / site.leading).rglob("*")
                      if file.is_file() and file.name != "config")
    assert b"deputy" in stored
    for secret in ("hunter2", site.token, *site.tokens.values()):
        assert secret[-24:].encode() not in stored


def test_a_bad_token_request_is_explained(site, unchanged):
    assert "--role" in site.fails("token", "create", "x", expect=2)
    assert "already" in site.fails("token", "create", "job", "--role", "reader")
    assert "already" in site.fails("token", "create", "admin_token", "--role", "reader")
    assert "operator" in site.fails("token", "create", "x", "--role", "admin", "--volume", "a")
    assert "pattern" in site.fails("token", "create", "x", "--role", "reader", "--volume", "a,b")
    assert "no token" in site.fails("token", "revoke", "revoked")


def test_a_body_too_large_or_too_deep_is_refused_unread(site, unchanged):
    with socket.create_connection(("127.0.0.1", site.api_port(site.leading)), 10) as connection:
        connection.sendall(f"POST /v1/volumes HTTP/1.1\r\nHost: x\r\nContent-Length: {10**12}\r\n"
                           f"Authorization: Bearer {site.token}\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    assert ask(site, site.token, "POST", "/v1/volumes", bytes(16 << 20)).status == 413
    chunked = http.client.HTTPConnection("127.0.0.1", site.api_port(site.leading), timeout=10)
    chunked.request("POST", "/v1/volumes", iter([bytes(70_000)]),
                    {"Authorization": f"Bearer {site.token}"})
    assert chunked.getresponse().status == 413
    chunked.close()
    for depth, cause in ((15, "string"), (16, "16 deep"), (30_000, "16 deep")):
        body = b'{"name": ' + b"[" * depth + b"]" * depth + b"}"
        assert cause in ask(site, site.token, "POST", "/v1/volumes", body).json["detail"]
    quoted = json.dumps({"name": '"' + "[" * 20}).encode()
    assert "valid" in ask(site, site.token, "POST", "/v1/volumes", quoted).json["detail"]
