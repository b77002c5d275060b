"""The Kubernetes objects that a plan stands for."""

import base64
import json
import re
from typing import Any

from ...outcome import BadUsage
from .files import DATA
from .modules import MOST_BYTES
from .names import digest
from .plan import Plan, Pod
from .shared_memory import MIB

Object = dict[str, Any]

LOCAL_IMAGE = "ipcpipe:local"
_USER = 10001  # The image's.
_MODULES, _KEYS = "/etc/ipcpipe/modules", "/etc/ipcpipe/keys"
_LEDGER = "/dev/shm/ipcpipe-ledger"
# Relative paths are found beside the file, so it is mounted in the volume. That leaves an empty
# file there, under a name that will not replace a real one when the volume is copied.
_FILE_KEY, _FILE = "pipeline.toml", f"{DATA}/.pipeline.toml"
_PROCESS_BYTES = 128 * MIB  # An allowance for the scheduler. What stages allocate is unknown.


def objects_of(plan: Plan) -> list[Object]:
    code = _config_map(plan)
    objects = [code]
    for pod in plan.pods:
        if pod.bridge_ports:
            # Headless, so that a subscriber connects to the pod itself. A host waits for its
            # subscribers, so they must find it before it is ready.
            spec = {"clusterIP": "None", "publishNotReadyAddresses": True}
            objects.append(_service(plan, pod, pod.name, spec, "TCP", pod.bridge_ports))
        if pod.udp_ports:
            spec = {"publishNotReadyAddresses": True}
            objects.append(_service(plan, pod, pod.udp_service, spec, "UDP", pod.udp_ports))
        objects.append(_workload(plan, pod, code["metadata"]["name"]))
    return objects


def _labels(plan: Plan, pod: Pod | None = None) -> dict[str, str]:
    labels = {"app.kubernetes.io/name": "ipcpipe", "app.kubernetes.io/instance": plan.name}
    return labels if pod is None else labels | {"app.kubernetes.io/component": pod.name}


def _module_keys(plan: Plan) -> dict[str, str]:
    """A ConfigMap's keys have no folders, and are ASCII."""
    return {
        path: f"{index}-{re.sub('[^A-Za-z0-9_]+', '.', path)[-200:]}"
        for index, path in enumerate(plan.modules)
    }


def _config_map(plan: Plan) -> Object:
    """Its name follows its content, so a change replaces the pods and alters no running one."""
    content = {"data": {_FILE_KEY: plan.text}}
    for path, key in _module_keys(plan).items():
        try:
            content["data"][key] = plan.modules[path].decode()
        except UnicodeError:
            encoded = base64.b64encode(plan.modules[path]).decode()
            content.setdefault("binaryData", {})[key] = encoded
    as_json = json.dumps(content)
    if len(as_json) > MOST_BYTES:
        raise BadUsage(
            f"the pipeline file and the modules beside it come to {len(as_json):,} bytes, and "
            f"their ConfigMap can take {MOST_BYTES:,}. Install the modules in the image, and "
            "keep the file in a folder without them."
        )
    metadata = {"name": f"{plan.name}-{digest(as_json)}", "labels": _labels(plan)}
    head = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "immutable": True}
    return head | content


def _service(
    plan: Plan, pod: Pod, name: str, spec: Object, protocol: str, ports: list[int]
) -> Object:
    listed = [{"name": f"{protocol.lower()}-{n}", "protocol": protocol, "port": n} for n in ports]
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name, "labels": _labels(plan, pod)},
        "spec": spec | {"selector": _labels(plan, pod), "ports": listed},
    }


def _workload(plan: Plan, pod: Pod, config_map: str) -> Object:
    metadata = {"name": pod.name, "labels": _labels(plan, pod)}
    pod_spec = _pod_spec(plan, pod, config_map)
    template = {"metadata": {"labels": _labels(plan, pod)}, "spec": pod_spec}
    if not plan.is_endless:  # A second try would start from the beginning, over its own outputs.
        pod_spec["restartPolicy"] = "Never"
        spec = {"backoffLimit": 0, "template": template}
        return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}
    # Not a Deployment, which may start a pod while the one that it replaces still runs.
    spec = {
        "replicas": 1,
        "serviceName": pod.name,
        "podManagementPolicy": "Parallel",  # Or a pod that never gets ready blocks its own repair.
        "selector": {"matchLabels": _labels(plan, pod)},
        "template": template,
    }
    return {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": metadata, "spec": spec}


def _pod_spec(plan: Plan, pod: Pod, config_map: str) -> Object:
    volumes = _volumes(plan, pod, config_map)
    spec: Object = {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,  # A Service's variables could be taken for ipcpipe's options.
        "terminationGracePeriodSeconds": 60,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _USER,
            "runAsGroup": _USER,
            "fsGroup": _USER,
            "fsGroupChangePolicy": "OnRootMismatch",  # Or each start would walk the recordings.
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    if pod.machine_label:
        spec |= {"hostNetwork": True, "dnsPolicy": "ClusterFirstWithHostNet"}
        spec["nodeSelector"] = {pod.machine_label: "true"}
    if pod.gpus:
        spec["tolerations"] = [
            {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}
        ]
    mounts = [{"name": name} | mount for name, (mount, _) in volumes.items()]
    return spec | {
        "containers": [_container(plan, pod) | {"volumeMounts": mounts}],
        "volumes": [{"name": name} | source for name, (_, source) in volumes.items()],
    }


def _volumes(plan: Plan, pod: Pod, config_map: str) -> dict[str, tuple[Object, Object]]:
    """How each is mounted, and what it is."""
    in_memory = {"medium": "Memory", "sizeLimit": _quantity(pod.shm_bytes)}
    volumes: dict[str, tuple[Object, Object]] = {
        "rings": ({"mountPath": "/dev/shm"}, {"emptyDir": in_memory}),
        "tmp": ({"mountPath": "/tmp"}, {"emptyDir": {}}),
    }
    if pod.claim:
        volumes["data"] = {"mountPath": DATA}, {"persistentVolumeClaim": {"claimName": pod.claim}}
    volumes["pipeline"] = (
        {"mountPath": _FILE, "subPath": _FILE_KEY, "readOnly": True},
        {"configMap": {"name": config_map}},
    )
    if plan.modules:
        items = [{"key": key, "path": path} for path, key in _module_keys(plan).items()]
        volumes["modules"] = (
            {"mountPath": _MODULES, "readOnly": True},
            {"configMap": {"name": config_map, "items": items}},
        )
    if pod.secret:
        files = ["server.key_secret", "client.key"] * bool(pod.bridge_ports)
        files += ["client.key_secret", "server.key"] * bool(pod.servers)
        items = [{"key": name, "path": name} for name in files]
        volumes["keys"] = (
            {"mountPath": _KEYS, "readOnly": True},
            {"secret": {"secretName": pod.secret, "items": items, "defaultMode": 0o440}},
        )
    return volumes


def _container(plan: Plan, pod: Pod) -> Object:
    # Kubernetes expands $(NAME) in these, so the user's own text is left in the ConfigMap.
    command = ["ipcpipe", "run", _FILE, f"--ledger={_LEDGER}"]
    probe = {"exec": {"command": [*command, "--health"]}, "timeoutSeconds": 20}
    arguments = [] if pod.host is None else [f"--host={pod.host}"]
    arguments += ["--listen=0.0.0.0"] * bool(pod.bridge_ports)
    arguments += [f"--address={host}={service}" for host, service in pod.servers.items()]
    arguments += [f"--keys={_KEYS}"] * bool(pod.secret)
    arguments += [f"--device={plan.device}"] * bool(plan.device)
    variables = {"HOME": "/tmp"} | ({"PYTHONPATH": _MODULES} if plan.modules else {})
    # The supervisor and a probe are processes too. /dev/shm counts as the container's memory.
    memory = pod.shm_bytes + (pod.processes + 2) * _PROCESS_BYTES
    resources: Object = {"requests": {"memory": _quantity(memory)}}
    if pod.gpus:
        resources["limits"] = {"nvidia.com/gpu": pod.gpus}
    container: Object = {"name": "ipcpipe", "image": plan.image or LOCAL_IMAGE}
    if plan.image is None:
        container["imagePullPolicy"] = "Never"  # A registry's of this name would be a stranger's.
    ports = [{"containerPort": port, "protocol": "TCP"} for port in pod.bridge_ports]
    ports += [{"containerPort": port, "protocol": "UDP"} for port in pod.udp_ports]
    return container | {
        "command": [*command, *arguments],
        "workingDir": DATA,
        "env": [{"name": name, "value": value} for name, value in variables.items()],
        **({"ports": ports} if ports else {}),
        "resources": resources,
        "startupProbe": probe | {"periodSeconds": 5, "failureThreshold": 120},
        "livenessProbe": probe | {"periodSeconds": 30, "failureThreshold": 3},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,  # So that nothing is recorded where it would be lost.
        },
    }


def _quantity(nbytes: int) -> str:
    return f"{nbytes // MIB}Mi"
