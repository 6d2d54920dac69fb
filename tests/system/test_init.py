"""`pontoon init`, the quick start, and the man pages and completion that the build makes."""

import gzip
import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

NODES = "--node mds1=10.0.0.1 --node MDS2=10.0.0.2 --node mds3=10.0.0.3"
SITE = f"{NODES} --floating-address 10.0.0.10/24 --out site"


@pytest.fixture
def run(sanitized_programs, tmp_path):
    def run_(line, status=0):
        program, *words = shlex.split(line)
        done = subprocess.run([sanitized_programs / program, *words], cwd=tmp_path, text=True,
                              capture_output=True)
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout
    return run_


def contents(directory):
    return {path: path.read_text() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("line", [
    SITE, "--node mds2=fd00::2 --floating-address fd00::10/64 --allow-drills --out site"])
def test_the_servers_take_its_files_with_tls_on(run, tmp_path, line):
    ports = re.findall(r"^\d+", run(f"pontoon init {line}"), re.M)
    assert ports == ["2049", "2050", "2060", "20490"]
    settings = run("pontoon-mds --check --config site/mds2/mds.conf")
    assert "name = mds2\n" in settings and "tls = required" in settings
    assert "will not start" not in settings
    assert ("allow_drills = true" in settings) == ("--allow-drills" in line)
    ds_conf = tmp_path / "site/mds2/ds.conf"
    ds_conf.write_text(ds_conf.read_text().replace("/var/lib", str(tmp_path)))
    trusted = run(f"pontoon-ds --check --config {ds_conf}").count("\nmetadata_servers = ")
    assert trusted == line.count("--node")


def test_secrets_are_private_and_new_for_each_cluster(run, tmp_path):
    made = json.loads(run(f"pontoon init {SITE} --json"))
    assert [node["name"] for node in made["nodes"]] == ["mds1", "mds2", "mds3"]
    run(f"pontoon init {SITE}2")
    files = contents(tmp_path / "site")
    assert {path.name for path in files if path.stat().st_mode & 0o077} == {"ca.pem"}
    secrets = set(re.findall(r"[0-9a-f]{48}", "".join(files.values())))
    keys = {text for path, text in files.items() if path.name == "ca.key"}
    other = "".join(contents(tmp_path / "site2").values())
    assert len(secrets) == 2 and len(keys) == 1
    assert not [each for each in (*secrets, *keys, made["cluster"]) if each in other]


def test_it_overwrites_nothing(run, tmp_path):
    run(f"pontoon init {SITE}")
    (tmp_path / "site/client.conf").unlink()
    before = contents(tmp_path)
    assert "overwrites nothing" in run(f"pontoon init {SITE}", status=1)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("line, cause", [
    (NODES, "--out must"),
    ("--node a=10.0.0.1 --node b=10.0.0.2 --out site", "1, 3 or 5"),
    ("--node 10.0.0.1 --out site", "NAME=ADDRESS"),
    ("--node ..=10.0.0.1 --out site", "NAME=ADDRESS"),
    ("--node a=host.example --out site", "an IP address"),
    ("--node a=10.0.0.1:2060 --out site", "no port"),
    ("--node a=127.0.0.1 --out site", "pontoon local up"),
    (SITE.replace("MDS2", "MDS1"), "repeats"),
    (SITE.replace("10.0.0.2", "10.0.0.1"), "repeats"),
    (SITE.replace("/24", ""), "its subnet"),
    (SITE.replace("10/24", "3/24"), "the address of mds3"),
    (f"{SITE} --name 'a #b'", "--name takes"),
])
def test_wrong_usage_writes_nothing(run, tmp_path, line, cause):
    assert cause in run(f"pontoon init {line}", status=2)
    assert not list(tmp_path.iterdir())


@pytest.fixture(scope="module")
def generated(programs):
    return programs.parent / "packaging"


def test_the_man_pages_have_every_command_and_no_warning(run, generated):
    pages = {}
    for page in generated.glob("*.gz"):
        done = subprocess.run(["groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=120n"],
                              input=gzip.decompress(page.read_bytes()), capture_output=True)
        assert done.returncode == 0 and not done.stderr, done.stderr
        pages[page.stem] = done.stdout.decode()
    listing = run("pontoon --help").split("Commands:\n")[1].split("\n\n")[0]
    for line in listing.splitlines():
        name, summary = re.split(r"\s{2,}", line.strip())
        assert f"\n   pontoon {name}" in pages["pontoon.1"] and summary in pages["pontoon.1"]
    assert "--floating-address CIDR" in pages["pontoon.1"]
    assert "--force-new-cluster" in pages["pontoon-mds.8"] and "data_dir" in pages["pontoon-ds.8"]


@pytest.mark.parametrize("typed, offers", [
    ("vol", "volume"),
    ("help vol", "volume"),
    ("snapshot schedule ''", "add list remove"),
    ("--config ds --json local d", "destroy down"),
    ("local --dir = up d", "destroy down"),
    ("init --fl", "--floating-address"),
    ("volume create a --se", "--segment-size"),
    ("--j", "--json"),
    ("--config ''", ""),
    ("fs put ''", ""),
])
def test_bash_completes_commands_and_flags(generated, typed, offers):
    script = f""". {generated}/completion; COMP_WORDS=(pontoon {typed})
        COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _pontoon; echo "${{COMPREPLY[*]}}" """
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True)
    assert (done.stdout.strip(), done.stderr) == (offers, "")


@pytest.mark.long
def test_the_quick_start_works(cluster):
    page = (Path(__file__).resolve().parents[2] / "docs/quick-start.md").read_text()
    blocks = [text for text in re.findall(r"^```sh\n(.*?)^```", page, re.M | re.S)
              if "./dev" not in text and "sudo" not in text]
    shown = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", "".join(blocks)], stdout=subprocess.PIPE, text=True,
        env={**os.environ, "PATH": f"{cluster.programs}:{os.environ['PATH']}",
             "PONTOON_CONFIG": str(cluster.dir / "client.conf")}, check=True).stdout
    assert "\nepoch 1\n" in shown and "1 of 1 rounds" in shown
