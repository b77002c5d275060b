"""A real Kubernetes API server and its etcd, on loopback, with no node and no controller."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack

import yaml

from tests.support.commands import PATIENCE, Ended

PROGRAMS = ("etcd", "kube-apiserver", "kubectl", "openssl")


def missing_programs():
    return [name for name in PROGRAMS if shutil.which(name) is None]


def free_ports(count):
    with ExitStack() as stack:
        servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
        return [stack.enter_context(each).getsockname()[1] for each in servers]


class ApiServer:
    def __init__(self, folder, cleanup):
        self._folder, self._cleanup, self._processes = folder, cleanup, {}
        self._env = {"PATH": os.environ["PATH"], "HOME": str(folder)}  # No proxy, no other cluster.
        store, peers, self._url = (f"127.0.0.1:{port}" for port in free_ports(3))
        token, key = secrets.token_hex(16), folder / "accounts.key"
        (folder / "tokens.csv").write_text(f"{token},tester,tester,system:masters\n")
        subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)
        self.start(
            "etcd",
            f"--data-dir={folder / 'etcd'}",
            *(f"--{kind}-client-urls=http://{store}" for kind in ("listen", "advertise")),
            *(f"--{kind}-peer-urls=http://{peers}" for kind in ("listen", "initial-advertise")),
            f"--initial-cluster=default=http://{peers}",
        )
        self.start(
            "kube-apiserver",
            f"--etcd-servers=http://{store}",
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"),
            f"--secure-port={self._url.partition(':')[2]}",
            "--endpoint-reconciler-type=none",  # It would refuse an address on loopback.
            "--service-cluster-ip-range=10.96.0.0/24",
            f"--cert-dir={folder}",
            f"--token-auth-file={folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--kubelet-preferred-address-types=InternalIP",
            "--service-account-issuer=test",
            *(f"--service-account-{kind}-file={key}" for kind in ("key", "signing-key")),
        )
        cluster = {"server": f"https://{self._url}", "certificate-authority": "apiserver.crt"}
        settings = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.kubeconfig = folder / "kubeconfig"
        self.kubeconfig.write_text(json.dumps(settings))
        self.wait_until(lambda: self.kubectl("get", "--raw=/readyz").status == 0)

    def kubectl(self, *arguments, text=""):
        ours = [f"--kubeconfig={self.kubeconfig}", f"--server=https://{self._url}"]
        ended = subprocess.run(
            ["kubectl", *ours, *map(str, arguments)],
            input=text,
            env=self._env,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        return Ended(ended.returncode, ended.stdout, ended.stderr)

    def apply(self, namespace, text):
        """An unknown field fails it, and so does a warning."""
        strictly = ["--validate=strict", "--warnings-as-errors"]
        return self.kubectl("apply", *strictly, f"--namespace={namespace}", "-f", "-", text=text)

    def new_namespace(self, level):
        """Pod Security refuses a pod that is beyond `level`, and warns of a workload that is."""
        name = f"test-{secrets.token_hex(4)}"
        labels = {f"pod-security.kubernetes.io/{mode}": level for mode in ("enforce", "warn")}
        objects = [
            {"kind": "Namespace", "metadata": {"name": name, "labels": labels}},
            {"kind": "ServiceAccount", "metadata": {"name": "default", "namespace": name}},
        ]
        text = yaml.safe_dump_all({"apiVersion": "v1"} | each for each in objects)
        # In one step, since a controller, if there is one, is making that account too.
        ended = self.kubectl("apply", "--server-side", "--filename=-", text=text)
        assert ended.status == 0, ended.errors
        return name

    def start(self, program, *arguments):
        with (self._folder / f"{program}.log").open("wb") as log:
            process = subprocess.Popen([program, *arguments], env=self._env, stdout=log, stderr=log)
        self._processes[program] = self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)

    def wait_until(self, condition, seconds=PATIENCE):
        deadline = time.monotonic() + seconds
        while not condition():
            for program, process in self._processes.items():
                assert process.poll() is None, (self._folder / f"{program}.log").read_text()[-5000:]
            assert time.monotonic() < deadline, f"it never happened. The logs are in {self._folder}"
            time.sleep(0.5)
