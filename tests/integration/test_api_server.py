"""A real Kubernetes API server's verdict on exported manifests."""

import json
from contextlib import ExitStack

import pytest
import yaml

from ipcpipe_services.runner.kubernetes.yaml_text import as_yaml
from tests.support.api_server import ApiServer, missing_programs
from tests.support.pods import PULSE_SEARCH, Manifests, export

pytestmark = [
    pytest.mark.long,
    pytest.mark.timeout(300),
    pytest.mark.skipif(bool(missing_programs()), reason=f"needs {', '.join(missing_programs())}"),
]

AWKWARD = f"""# $(HOME), \t, é and a line that ends in a space \n
[hosts]
y = "192.0.2.1"
{"Long_" * 12} = "192.0.2.2"

[nodes.1e3]
host = "y"
source = "udp://0.0.0.0:4991-4992"
framing = "vdif"

[nodes.own]
host = "{"Long_" * 12}"
input = "1e3"
stage = "größe.inner:same"
"""
MULTICAST = '[nodes.rx]\nsource = "udp://239.1.2.3:7148"\nformat = "ci8"\n'


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ExitStack() as cleanup:
        yield ApiServer(tmp_path_factory.mktemp("server"), cleanup)


def as_pods(manifests):
    """With no controller to make them, and Pod Security refuses only pods."""
    pods = [
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": template["spec"]}
        for name, template in manifests.templates.items()
    ]
    return as_yaml(pods)


def accepted(server, manifests, level):
    """What the server has stored."""
    namespace = server.new_namespace(level)
    for text in (manifests.text, as_pods(manifests)):
        ended = server.apply(namespace, text)
        assert ended.status == 0, ended.errors
    asking = ["get", f"--namespace={namespace}", "--filename=-", "--output=json"]
    stored = json.loads(server.kubectl(*asking, text=manifests.text).out)["items"]
    return Manifests(yaml.safe_dump_all(stored))


def test_it_accepts_the_pulse_search_and_refuses_spoilt_copies(server):
    manifests = export(PULSE_SEARCH / "three_hosts.toml", "--name=pulses")
    stored = accepted(server, manifests, "restricted")
    assert list(stored.of_kind("Job")) == ["pulses-capture", "pulses-search", "pulses-archive"]
    assert stored.container("pulses-search")["resources"]["limits"] == {"nvidia.com/gpu": "1"}

    namespace = server.new_namespace("restricted")
    misspelt = server.apply(namespace, manifests.text.replace("sizeLimit", "sizeLimits"))
    assert (misspelt.status, "unknown field" in misspelt.errors) == (1, True)
    as_root = server.apply(namespace, as_pods(manifests).replace("User: 10001", "User: 0"))
    assert (as_root.status, "forbidden: violates PodSecurity" in as_root.errors) == (1, True)


def test_awkward_names_and_text_arrive_as_they_were(server, tmp_path):
    (tmp_path / "größe").mkdir()
    module = b"# coding: latin-1\r\n# \xe9 $(HOME)\r\ndef same(x): return x\r\n"
    (tmp_path / "größe" / "inner.py").write_bytes(module)
    (tmp_path / "1 $(HOME).toml").write_text(AWKWARD)
    options = ["--name=n", "--claim=y=1e3", "--image=1e3", "--device=cuda:1"]
    stored = accepted(server, export(tmp_path / "1 $(HOME).toml", *options), "restricted")
    near, far = stored.of_kind("StatefulSet")
    assert stored.volumes(near)["data"]["persistentVolumeClaim"]["claimName"] == "1e3"
    volumes = stored.volumes(far)
    assert stored.files_of(volumes["pipeline"]["configMap"])["pipeline.toml"] == AWKWARD.encode()
    assert stored.files_of(volumes["modules"]["configMap"]) == {"größe/inner.py": module}


def test_the_machines_own_network_needs_a_privileged_namespace(server, tmp_path):
    (tmp_path / "multicast.toml").write_text(MULTICAST)
    manifests = export(tmp_path / "multicast.toml")
    (template,) = accepted(server, manifests, "privileged").templates.values()
    assert template["spec"]["hostNetwork"]
    refused = server.apply(server.new_namespace("baseline"), as_pods(manifests))
    assert (refused.status, "hostNetwork=true" in refused.errors) == (1, True)
