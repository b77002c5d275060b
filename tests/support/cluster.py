"""A cluster of one node: kubelet, containerd, the controllers and DNS, beside an API server.

It needs root, and the PID, mount and network namespaces that `.ci/with-cluster` makes for it.
"""

import json
import subprocess
from pathlib import Path

import yaml

from tests.support.api_server import ApiServer

NETWORK_PLUGINS = "/usr/lib/cni"
NODE, NODE_ADDRESS = "only", "10.85.0.1"

# kubelet would set these for the whole machine, so it is shown files that have them already.
KERNEL_SETTINGS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}

CONTAINERD = """
version = 2
root = "{folder}/containerd"
state = "/run/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{sandbox}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{ bin_dir = "{plugins}", conf_dir = "{folder}/networks" }}
"""

COREFILE = """
cluster.local {{
    bind {address}
    kubernetes cluster.local {{
        kubeconfig {kubeconfig} test
    }}
}}
"""


def sh(*command):
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr


class Cluster(ApiServer):
    """`images` is an archive of them. `sandbox` names the one that only waits."""

    def __init__(self, folder, cleanup, images, sandbox, control_group):
        self._keep_off_the_machine(folder)
        cleanup.callback(sh, "umount", "--lazy", folder)
        sh("ip", "link", "set", "lo", "up")
        sh("ip", "link", "add", "pods", "type", "bridge")
        sh("ip", "address", "add", f"{NODE_ADDRESS}/24", "dev", "pods")
        sh("ip", "link", "set", "pods", "up")
        super().__init__(folder, cleanup)
        config = f"--kubeconfig={self.kubeconfig}"
        for program in ("kube-controller-manager", "kube-scheduler"):
            self.start(program, config, "--leader-elect=false", "--secure-port=0")
        corefile = COREFILE.format(address=NODE_ADDRESS, kubeconfig=self.kubeconfig)
        (folder / "Corefile").write_text(corefile)
        self.start("coredns", "-conf", folder / "Corefile")
        self._start_the_runtime(folder, images, sandbox)
        self._start_kubelet(folder, config, control_group)
        ready = ["wait", f"node/{NODE}", "--for=condition=Ready", "--timeout=0"]
        self.wait_until(lambda: self.kubectl(*ready).status == 0)

    def _keep_off_the_machine(self, folder):
        sh("mount", "--bind", folder, folder)  # So that all the pods' mounts can go as one.
        for place in ("/run", "/var/lib", "/var/log"):
            sh("mount", "-t", "tmpfs", "tmpfs", place)
        for name, value in KERNEL_SETTINGS.items():
            stand_in = folder / name.replace("/", ".")
            stand_in.write_text(f"{value}\n")
            sh("mount", "--bind", stand_in, f"/proc/sys/{name}")

    def _start_the_runtime(self, folder, images, sandbox):
        addresses = {"type": "host-local", "subnet": "10.85.0.0/24", "gateway": NODE_ADDRESS}
        bridge = {"type": "bridge", "bridge": "pods", "ipam": addresses}
        network = {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]}
        (folder / "networks").mkdir()
        (folder / "networks" / "pods.conflist").write_text(json.dumps(network))
        settings = CONTAINERD.format(folder=folder, sandbox=sandbox, plugins=NETWORK_PLUGINS)
        (folder / "containerd.toml").write_text(settings)
        self.start("containerd", "--config", folder / "containerd.toml")
        self.wait_until(Path("/run/containerd/containerd.sock").exists)
        sh("ctr", "--namespace=k8s.io", "images", "import", images)

    def _start_kubelet(self, folder, config, control_group):
        settings = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "cgroupDriver": "cgroupfs",
            "cgroupRoot": control_group,
            "failCgroupV1": False,
            "failSwapOn": False,
            "protectKernelDefaults": True,
            "makeIPTablesUtilChains": False,
            "oomScoreAdj": 0,
            "imageGCHighThresholdPercent": 100,  # An image that it deleted could not be pulled.
            "evictionHard": {"memory.available": "100Mi"},
            "clusterDNS": [NODE_ADDRESS],
            "clusterDomain": "cluster.local",
            "resolvConf": "",
        }
        (folder / "kubelet.yaml").write_text(yaml.safe_dump(settings))
        self.start(
            "kubelet",
            *(config, f"--config={folder / 'kubelet.yaml'}", f"--root-dir={folder / 'kubelet'}"),
            *(f"--hostname-override={NODE}", f"--node-ip={NODE_ADDRESS}"),
        )
