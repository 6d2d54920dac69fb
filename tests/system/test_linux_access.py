"""Export rules, quotas and ACLs, as the stock Linux client and its tools meet them."""

import pytest

from guest import Guest

pytestmark = [pytest.mark.guest, pytest.mark.long]

MIB = 2**20
HELPERS = """
    as() { setpriv --reuid $1 --regid $1 --clear-groups "${@:2}"; }
    refused() { local why=$1; shift; if "$@" &>/tmp/why; then false; fi; grep "$why" /tmp/why; }
"""


class Linux:
    def __init__(self, guest, cluster):
        self.guest, self.cluster = guest, cluster

    def mount_command(self, volume, version="4.2"):
        return f"mount -t nfs -o vers={version},port={self.cluster.port} 127.0.0.1:/{volume} /mnt"

    def mount(self, volume, *options, version="4.2"):
        self.cluster.run("volume", "create", volume, "--mode", "777", *options)
        self.cluster.run("export", "add", volume, "127.0.0.1", "--insecure", "--no-root-squash")
        self.guest.run(self.mount_command(volume, version))

    def run(self, script):
        return self.guest.run(f"{HELPERS}\ncd /mnt\n{script}")


@pytest.fixture(scope="module", params=["6.1", "6.12"])
def booted(request, make_module_cluster, tmp_path_factory):
    cluster = make_module_cluster(nodes=3, data_servers=2)
    cluster.down()
    for node in cluster.nodes:
        config = cluster.dir / node / "config"
        config.write_text(config.read_text().replace("open_networks", "# open_networks"))
    cluster.up()
    guest = Guest(request.param, tmp_path_factory.mktemp("share"))
    yield Linux(guest, cluster)
    guest.close()


@pytest.fixture
def linux(booted):
    yield booted
    booted.guest.unmount()


def test_a_mount_follows_the_rules(linux):
    linux.guest.run(f"{HELPERS}\nrefused 'denied\\|permitted' {linux.mount_command('data')}")
    linux.mount("rules")
    linux.run("echo content >f")
    linux.cluster.run("export", "add", "rules", "127.0.0.1", "--insecure", "--ro")
    linux.run("grep content f; refused Read-only mkdir d")
    linux.cluster.run("export", "remove", "rules", "127.0.0.1")
    linux.guest.run(f"{HELPERS}\nrefused denied cat /mnt/f")
    linux.cluster.run("export", "add", "rules", "127.0.0.1", "--insecure", "--no-root-squash")
    assert linux.run("echo more >>f; cat f") == "content\nmore"


def test_an_open_file_outlives_its_users_permission(linux):
    linux.mount("opened")
    linux.run("""touch f; chmod 666 f; mkfifo -m 666 /tmp/go$$ /tmp/ready$$
        as 1001 bash -c "exec 5>>f; echo >/tmp/ready$$; read </tmp/go$$; echo late >&5" &
        read </tmp/ready$$; chmod 600 f; echo >/tmp/go$$; wait $!
        grep late f""")


def test_df_shows_the_quota_and_writers_get_edquot(linux):
    linux.mount("limited", "--quota", "20M", "--quota-files", "5", "--segment-size", "8M")
    linux.run("""head -c 30M /dev/urandom >/tmp/big
        refused 'quota exceeded' dd if=/tmp/big of=f bs=1M conv=fsync""")
    linux.cluster.fail_over()
    size = linux.cluster.json("explain", "/limited/f")["size"]
    assert 16 * MIB <= size <= 20 * MIB
    linux.run("""cmp -n 16M /tmp/big f; rm /tmp/big; truncate -s 16M f
        touch 2 3 4 5; refused 'quota exceeded' touch 6
        refused 'quota exceeded' fallocate -l 5M 2""")
    shown = linux.run("df -B1M --output=size,used,avail,itotal,iused . | tail -1")
    assert shown.split() == ["20", "16", "4", "5", "5"]
    linux.cluster.run("fsck")


@pytest.mark.parametrize("version", ["4.1", "4.2"])
def test_acls_are_set_inherited_copied_and_enforced(linux, version):
    linux.mount(f"acl{version}", version=version)
    linux.run("""umask 027; mkdir d; nfs4_setfacl -a A:fd:1001:rwaxtcy d
        nfs4_getfacl d | grep A:fd:1001:rwaxtcy; test $(stat -c %a d) = 750
        echo content >d/f; test $(stat -c %a d/f) = 640
        as 1001 grep content d/f; as 1001 mkdir d/his
        refused denied as 1002 cat d/f
        refused permitted as 1001 nfs4_setfacl -a A::1002:r d/f
        cp -a d/f copy; nfs4_getfacl d/f | nfs4_setfacl -S - copy
        as 1001 grep content copy; refused denied as 1002 cat copy""")
    write = "as 1001 bash -c 'echo more >>d/f'"  # Only 4.2 leaves the umask to the server.
    linux.run(write if version == "4.2" else f"refused denied {write}")
    linux.cluster.fail_over()
    linux.run("""chmod 600 d/f; refused denied as 1001 cat d/f
        nfs4_setfacl -s A::OWNER@:rwa,A::EVERYONE@:r d/f; test $(stat -c %a d/f) = 644""")
