"""Exported manifests and the real image on a Kubernetes cluster of one node, with no GPU.

`.ci/with-engine .ci/with-cluster` builds the image, and sets IPCPIPE_TEST_CLUSTER.
"""

import json
import os
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import yaml

from tests.support.cluster import Cluster
from tests.support.commands import Command
from tests.support.pods import (
    LIVE_ON_TWO_HOSTS,
    PULSE_SEARCH,
    export,
    pulses_found_by_one_host,
    recordings_in,
)

WORK = os.environ.get("IPCPIPE_TEST_CLUSTER")
USER, PATIENCE = 10001, 240

pytestmark = [
    pytest.mark.skipif(not WORK, reason="needs the namespaces and images of .ci/with-cluster"),
    pytest.mark.timeout(600),
]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    work, folder = Path(WORK), tmp_path_factory.mktemp("node")
    with ExitStack() as cleanup:
        yield Cluster(
            folder, cleanup, work / "images.tar", "ipcpipe-sandbox:local", f"/{work.name}"
        )


class Namespace:
    def __init__(self, cluster, folder):
        self._cluster, self._folder = cluster, folder
        self.name = cluster.new_namespace("restricted")

    def kubectl(self, *arguments, text=""):
        ended = self._cluster.kubectl(f"--namespace={self.name}", *arguments, text=text)
        assert ended.status == 0, ended.errors
        return ended.out

    def apply(self, text):
        self.kubectl("apply", "--filename=-", text=text)

    def get(self, what):
        return json.loads(self.kubectl("get", what, "--output=json"))

    def add_keys(self, secret):
        Command("keygen", self._folder / "keys").end().succeeded()
        self.kubectl("create", "secret", "generic", secret, f"--from-file={self._folder / 'keys'}")

    def add_claim(self, claim):
        """Returns the folder that is behind it."""
        (folder := self._folder / claim).mkdir()
        os.chown(folder, USER, USER)
        room, modes = {"storage": "1Gi"}, {"accessModes": ["ReadWriteOnce"]}
        specs = {
            "PersistentVolume": {"capacity": room, "hostPath": {"path": str(folder)}},
            "PersistentVolumeClaim": {"resources": {"requests": room}, "volumeName": claim},
        }
        objects = [
            {"apiVersion": "v1", "kind": kind, "metadata": {"name": claim}, "spec": spec | modes}
            for kind, spec in specs.items()
        ]
        self.apply(yaml.safe_dump_all(objects))
        return folder

    def wait_until(self, condition):
        try:
            self._cluster.wait_until(condition, PATIENCE)
        except AssertionError:
            print(self.kubectl("get", "events"))
            print(self.kubectl("logs", "--prefix", "--selector=app.kubernetes.io/name=ipcpipe"))
            raise

    def ready_pods(self):
        """Each one's name, and how often its container has been started again."""
        return {
            pod["metadata"]["name"]: container["restartCount"]
            for pod in self.get("pods")["items"]
            for container in pod["status"].get("containerStatuses", [])
            if container["ready"] and "deletionTimestamp" not in pod["metadata"]
        }


@pytest.fixture
def namespace(cluster, tmp_path):
    namespace = Namespace(cluster, tmp_path)
    yield namespace
    namespace.kubectl("delete", "jobs,statefulsets", "--all", "--cascade=foreground")


def test_three_jobs_find_the_pulses_that_one_host_does(namespace, tmp_path):
    manifests = export(PULSE_SEARCH / "three_hosts.toml", "--device=cpu", "--name=pulses")
    namespace.add_keys("pulses-keys")
    volume = namespace.add_claim("pulses-archive")
    namespace.apply(manifests.text)

    def have_succeeded():
        statuses = [job["status"] for job in namespace.get("jobs")["items"]]
        assert not any(status.get("failed") for status in statuses)
        return sum(status.get("succeeded", 0) for status in statuses) == 3

    namespace.wait_until(have_succeeded)
    namespace.kubectl("delete", "--filename=-", "--cascade=foreground", text=manifests.text)
    assert namespace.get("pvc/pulses-archive")["status"]["phase"] == "Bound"
    assert recordings_in(volume) == pulses_found_by_one_host(tmp_path / "alone")


def test_a_live_pipeline_goes_on_after_either_pod_is_replaced(namespace, tmp_path):
    (tmp_path / "live.toml").write_text(LIVE_ON_TWO_HOSTS)
    manifests = export(tmp_path / "live.toml", "--device=cpu", "--name=live")
    namespace.add_keys("live-keys")
    volume = namespace.add_claim("live-far")
    namespace.apply(manifests.text)

    def wait_for_samples_in(name):
        path = volume / name
        namespace.wait_until(lambda: path.exists() and path.stat().st_size > 1 << 18)
        namespace.wait_until(lambda: len(namespace.ready_pods()) == 2)

    wait_for_samples_in("tone_000000.npy")
    room = namespace.kubectl("exec", "live-far-0", "--", "df", "-B1", "--output=size", "/dev/shm")
    assert int(room.split()[-1]) == manifests.shm_bytes("live-far")

    namespace.kubectl("delete", "pod/live-far-0")
    wait_for_samples_in("tone_000001.npy")
    assert namespace.ready_pods() == {"live-near-0": 0, "live-far-0": 0}

    # That ends the stream, so the far host drains, and its container is started again.
    namespace.kubectl("delete", "pod/live-near-0")
    wait_for_samples_in("tone_000002.npy")
    assert namespace.ready_pods() == {"live-near-0": 0, "live-far-0": 1}
    for index in (0, 1):
        assert len(np.load(volume / f"tone_00000{index}.npy")) > 0
