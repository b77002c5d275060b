"""An exported pod on a host made of namespaces: its own command, variables, mounts and probes.

Bubblewrap stands in for the container runtime, and this machine's Python for the image.
"""

import base64
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from tests.support.commands import PATIENCE, ROOT

PULSE_SEARCH = ROOT / "examples" / "pulse_search"
LIVE_ON_TWO_HOSTS = """
[hosts]
near = "192.0.2.1"
far = "192.0.2.2"

[nodes.rx]
host = "near"
source = "tone"
block_bytes = 65536
bytes_per_second = "1MB"

[nodes.archive]
host = "far"
input = "rx"
stage = "record"
output = "tone_{index}.npy"
"""
_SYSTEM = ("/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache", "/etc/alternatives")


class Manifests:
    def __init__(self, text):
        self.text, self.objects = text, list(yaml.safe_load_all(text))

    def of_kind(self, *kinds):
        return {each["metadata"]["name"]: each for each in self.objects if each["kind"] in kinds}

    @property
    def templates(self):
        workloads = self.of_kind("Job", "StatefulSet")
        return {name: each["spec"]["template"] for name, each in workloads.items()}

    def volumes(self, workload):
        return {each["name"]: each for each in self.templates[workload]["spec"]["volumes"]}

    def container(self, workload):
        (container,) = self.templates[workload]["spec"]["containers"]
        return container

    def shm_bytes(self, workload):
        in_memory = self.volumes(workload)["rings"]["emptyDir"]
        assert in_memory["medium"] == "Memory"
        return int(in_memory["sizeLimit"].removesuffix("Mi")) << 20

    def services_of(self, workload):
        labels = self.templates[workload]["metadata"]["labels"].items()
        services = self.of_kind("Service").items()
        return [name for name, each in services if each["spec"]["selector"].items() <= labels]

    def files_of(self, volume):
        """What a ConfigMap's volume holds, by path."""
        config = self.of_kind("ConfigMap")[volume["name"]]
        data = {key: text.encode() for key, text in config["data"].items()}
        data |= {key: base64.b64decode(text) for key, text in config.get("binaryData", {}).items()}
        items = volume.get("items") or [{"key": key, "path": key} for key in data]
        return {item["path"]: data[item["key"]] for item in items}


def export(file, *options):
    command = [sys.executable, "-m", "ipcpipe", "export", "kubernetes", file, *options]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert ended.returncode == 0, ended.stderr
    return Manifests(ended.stdout)


def schedule(manifests, network, provided):
    """A pod for each workload. `provided` has the folder of each Secret and claim, by name."""
    hosts = {name: network.add(name, manifests.shm_bytes(name)) for name in manifests.templates}
    names = "".join(
        f"{host.address} {service}\n"
        for name, host in hosts.items()
        for service in manifests.services_of(name)
    )
    return {name: Pod(manifests, name, host, provided, names) for name, host in hosts.items()}


class Pod:
    def __init__(self, manifests, name, host, provided, names):
        self.host, self._container = host, manifests.container(name)
        self._manifests, self._provided = manifests, provided
        user = manifests.templates[name]["spec"]["securityContext"]
        self._runtime = ["bwrap", "--die-with-parent", "--unshare-user", "--cap-drop", "ALL"]
        self._runtime += ["--uid", user["runAsUser"], "--gid", user["runAsGroup"]]
        self._runtime += ["--dev", "/dev", "--bind", "/proc", "/proc"]
        for mount in self._container["volumeMounts"]:
            source = self._source_of(manifests.volumes(name)[mount["name"]])
            how = "--ro-bind" if mount.get("readOnly") else "--bind"
            self._runtime += [how, source / mount.get("subPath", ""), mount["mountPath"]]
        self._runtime += self._image(names)
        if self._container["securityContext"]["readOnlyRootFilesystem"]:
            self._runtime += ["--remount-ro", "/"]
        self._runtime += ["--chdir", self._container["workingDir"]]
        for variable in self._container["env"]:
            self._runtime += ["--setenv", variable["name"], variable["value"]]

    def start(self):
        self.started = self.host.start(*self._runtime, *self._container["command"])
        return self.started

    def signal(self, number):
        """To the container's command, which is bubblewrap's only child."""
        pid = self.started.process.pid
        os.kill(int(Path(f"/proc/{pid}/task/{pid}/children").read_text()), number)

    def passes(self, probe):
        command = self._container[probe]["exec"]["command"]
        return self.host.start(*self._runtime, *command).end().status == 0

    def _source_of(self, volume):
        if "persistentVolumeClaim" in volume:
            return self._provided[volume["persistentVolumeClaim"]["claimName"]]
        if volume.get("emptyDir", {}).get("medium") == "Memory":
            return Path("/dev/shm")  # The host's, which has that size.
        folder = self.host.folder / volume["name"]
        folder.mkdir()
        if secret := volume.get("secret"):
            for item in secret["items"]:
                key = self._provided[secret["secretName"]] / item["key"]
                shutil.copy(key, folder / item["path"])
        if "configMap" in volume:
            for path, content in self._manifests.files_of(volume["configMap"]).items():
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / path).write_bytes(content)
        return folder

    def _image(self, names):
        """Of the clone it has only the packages, so a module that is not exported is missed."""
        program, hosts = self.host.folder / "program", self.host.folder / "hosts"
        packages = shlex.quote(f"{ROOT}:{ROOT / 'services'}")
        program.write_text(
            f"#!/bin/sh\nexport PYTHONPATH=${{PYTHONPATH:+$PYTHONPATH:}}{packages}\n"
            f'exec {shlex.quote(sys.executable)} -P -m ipcpipe "$@"\n'
        )
        program.chmod(0o755)
        hosts.write_text(names)
        options = ["--ro-bind", program, "/image/ipcpipe", "--ro-bind", hosts, "/etc/hosts"]
        for path in (*_SYSTEM, sys.base_prefix, sys.prefix, ROOT / "ipcpipe", ROOT / "services"):
            options += ["--ro-bind-try", path, path]
        return [*options, "--clearenv", "--setenv", "PATH", "/image:/usr/bin:/bin"]


def recordings_in(folder):
    """Not the empty file on which the pipeline file was mounted."""
    return {path.name: path.read_bytes() for path in folder.glob("pulse_*")}


def pulses_found_by_one_host(folder):
    """In a /dev/shm of its own, since the example's rings have fixed names."""
    shutil.copytree(PULSE_SEARCH, folder, ignore=shutil.ignore_patterns("pulse_*"))
    private = ["bwrap", "--die-with-parent", "--dev-bind", "/", "/", "--tmpfs", "/dev/shm"]
    command = [sys.executable, "-m", "ipcpipe", "run", folder / "pipeline.toml", "--device=cpu"]
    subprocess.run([*private, *command], check=True, capture_output=True, timeout=PATIENCE)
    found = recordings_in(folder)
    assert len(found) == 6  # Three pulses, each with its metadata.
    return found
