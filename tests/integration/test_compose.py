"""The real image and compose files on a real engine, with the CPU override.

IPCPIPE_TEST_ENGINE is the engine's address. `.ci/with-engine` starts one and sets it.
"""

import http.client
import json
import os
import secrets
import shutil
import subprocess
import sys
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.faults.pipeline_chaos import CODE, FIVE_NODES, check_the_sinks
from tests.support.commands import ROOT
from tests.support.pipelines import lines_of
from tests.support.view import Client, peak_of

ENGINE = os.environ.get("IPCPIPE_TEST_ENGINE")
SERVICES = ["anchor", "producer", "spectrum", "recorder", "metrics", "view"]
GRACE_SECONDS = 10
PATIENCE = 90

pytestmark = [
    pytest.mark.skipif(not ENGINE, reason="needs a Docker engine in IPCPIPE_TEST_ENGINE"),
    pytest.mark.timeout(600),
]


class Stack:
    def __init__(self, project):
        self.project, self.file = project, None
        self.settings = {
            "DOCKER_HOST": ENGINE,
            "COMPOSE_PROJECT_NAME": project,
            "IMAGE": project,
            "METRICS_PORT": "0",
            "UDP_PORT": "0",
            "VIEW_PORT": "0",
        }

    def run(self, *command):
        inherited = ("PATH", "HOME", "BASE_IMAGE", "DOCKER_BUILDKIT", "DOCKER_CONFIG")
        env = {key: os.environ[key] for key in inherited if key in os.environ} | self.settings
        ended = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
        assert ended.returncode == 0, ended.stdout + ended.stderr
        return ended.stdout

    def compose(self, *arguments, cpu=True):
        program = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
        files = ["-f", "docker/compose.yaml", *["-f", "docker/compose.cpu.yaml"] * cpu]
        files = files if self.file is None else ["-f", self.file]
        return self.run(*program, "--env-file", os.devnull, *files, *arguments)

    def container(self, service):
        return f"{self.project}-{service}-1"

    def inspect(self, service):
        return json.loads(self.run("docker", "inspect", self.container(service)))[0]

    def inside(self, service, *command):
        return self.run("docker", "exec", self.container(service), *command)

    def restarts(self):
        return {service: self.inspect(service)["RestartCount"] for service in SERVICES}

    def kill(self, service):
        """Not `docker kill`, which counts as a wish that it stay down."""
        before = self.inspect(service)
        self.inside("anchor", "python3", "-c", KILL, service)

        def is_back():
            now = self.inspect(service)
            return now["RestartCount"] > before["RestartCount"] and now["State"]["Pid"]

        eventually(is_back)

    def port(self, service, inner):
        (binding,) = self.inspect(service)["NetworkSettings"]["Ports"][inner]
        assert binding["HostIp"] == "127.0.0.1"
        return int(binding["HostPort"])

    def samples(self, metric):
        connection = http.client.HTTPConnection("127.0.0.1", self.port("metrics", "9464/tcp"))
        try:
            connection.request("GET", "/metrics")
            families = text_string_to_metric_families(connection.getresponse().read().decode())
        finally:
            connection.close()
        return [sample for family in families for sample in family.samples if sample.name == metric]

    def total(self, metric):
        return sum(sample.value for sample in self.samples(metric))

    def readers(self):
        return {sample.labels["label"] for sample in self.samples("ipcpipe_reader_lag_blocks")}

    def outputs(self, pattern):
        """Each file's name, size and time of writing."""
        find = ["find", "-ignore_readdir_race", "-name", pattern, "-printf", r"%f %s %T@\n"]
        found = self.inside("spectrum", *find)
        return sorted(tuple(line.split()) for line in found.splitlines())

    def wait_for_flow(self):
        eventually(lambda: self.total("ipcpipe_ring_up") == 1)
        eventually(lambda: self.readers() == {"spectrum", "record"})
        sent = self.total("ipcpipe_ring_bytes_total")
        plots, recordings = self.outputs("*.png"), self.outputs("*.sigmf-data")
        eventually(lambda: self.total("ipcpipe_ring_bytes_total") > sent)
        eventually(lambda: self.outputs("*.png") != plots)
        eventually(lambda: self.outputs("*.sigmf-data") != recordings)


# The anchor sees every process of the stack, and the ring knows which is which.
KILL = """
import ipcpipe, os, sys
ring = ipcpipe.status("rx")
pids = {reader.label: reader.pid for reader in ring.readers}
os.kill({"producer": ring.pid, "recorder": pids["record"], **pids}[sys.argv[1]], 9)
"""


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.2)


@pytest.fixture(scope="module")
def project():
    stack = Stack(f"ipcpipe-test-{secrets.token_hex(4)}")
    stack.compose("build")
    yield stack.project
    stack.run("docker", "rmi", stack.project)


@pytest.fixture
def stack(project):
    stack = Stack(project)
    yield stack
    print(stack.compose("logs", "--tail", "30"))
    stack.compose("down", "--volumes")


def test_only_the_override_takes_the_gpu_away(stack):
    for cpu, device in ((False, "cuda"), (True, "cpu")):
        services = json.loads(stack.compose("config", "--format", "json", cpu=cpu))["services"]
        assert set(services) == set(SERVICES) - {"recorder"}
        for service in (services["producer"], services["spectrum"]):
            assert service["environment"]["DEVICE"] == device
            assert ("nvidia" in json.dumps(service.get("deploy"))) != cpu


def test_the_stack_flows_recovers_and_stops(stack):
    stack.settings["COMPOSE_PROFILES"] = "record"
    stack.compose("up", "--detach", "--wait", "--wait-timeout", str(PATIENCE))
    assert stack.inside("producer", "id", "-u") != "0\n"
    stack.wait_for_flow()

    restarts = dict.fromkeys(SERVICES, 0)
    for service in ("producer", "spectrum", "recorder"):
        stack.kill(service)
        stack.wait_for_flow()
        restarts[service] += 1
        assert stack.restarts() == restarts
    # One from before each consumer's death, and one from after it.
    eventually(lambda: len(stack.outputs("*.png")) == len(stack.outputs("*.sigmf-data")) == 2)
    assert all(int(size) for _, size, _ in stack.outputs("*.png") + stack.outputs("*.sigmf-data"))

    with Client(f"http://127.0.0.1:{stack.port('view', '9465/tcp')}/", "rx") as page:
        frame = page.frame()
    assert peak_of(frame, frame["data"]) == 125_000

    since, started = time.time(), time.monotonic()
    stack.compose("down")
    assert time.monotonic() - started < GRACE_SECONDS
    window = ["--since", f"{since:.6f}", "--until", f"{time.time():.6f}"]
    events = stack.run(
        "docker", "events", *window, "--filter", "event=die", "--format", "{{json .}}"
    )
    deaths = [json.loads(line)["Actor"]["Attributes"] for line in events.splitlines()]
    statuses = {death["name"]: death["exitCode"] for death in deaths}
    assert [statuses[stack.container(service)] for service in SERVICES[1:]] == ["0"] * 5
    order = list(statuses)
    assert order.index(stack.container("producer")) < order.index(stack.container("recorder"))


def test_udp_input_is_one_setting_away(stack):
    stack.settings["SOURCE"] = "udp://0.0.0.0:4991 --format ci8"
    stack.compose("up", "--detach", "--wait", "--wait-timeout", str(PATIENCE))
    address = f"udp://127.0.0.1:{stack.port('producer', '4991/udp')}"
    options = ["--source", "tone", "--packets", "32", "--bytes-per-second", "100kB"]
    subprocess.run([sys.executable, "-m", "ipcpipe", "send", address, *options], check=True)
    eventually(lambda: stack.total("ipcpipe_ring_bytes_total") == 32 * 1024)
    assert stack.readers() == {"spectrum"}


def test_an_exported_pipeline_comes_up_heals_and_drains(stack, tmp_path):
    (tmp_path / "mine.py").write_text(CODE)
    text = FIVE_NODES.replace("@", "").replace('"mine:same"', '"mine:same"\nworkers = 2')
    (tmp_path / "pipeline.toml").write_text(text)
    export = [sys.executable, "-m", "ipcpipe", "export", "compose", tmp_path / "pipeline.toml"]
    stack.file = tmp_path / "compose.yaml"
    stack.file.write_bytes(subprocess.check_output([*export, "--device", "cpu"]))
    stack.compose("up", "--detach", "--wait", "--wait-timeout", str(PATIENCE))

    def wait_for_flow():
        seen = len(lines_of(tmp_path / "far.jsonl"))
        eventually(lambda: len(lines_of(tmp_path / "far.jsonl")) > seen + 50)

    services = ["rx", "same", "same.worker-1", "same.worker-2", "half", "near", "far"]
    for service in ("half", "same.worker-1", "same", "far", "rx"):
        wait_for_flow()
        os.kill(stack.inspect(service)["State"]["Pid"], 9)
        eventually(lambda service=service: stack.inspect(service)["RestartCount"] == 1)
    wait_for_flow()
    stack.compose("stop")
    assert [stack.inspect(service)["State"]["ExitCode"] for service in services] == [0] * 7
    assert check_the_sinks(tmp_path)["near"] == check_the_sinks(tmp_path)["far"] * 2
