"""Reads the files in deploy/ with their own tools, and gives what each would run."""

import json
import os
import re
import shlex
import subprocess
from dataclasses import dataclass, field
from functools import cache

from tests.support.servers import find_program
from tests.support.workers import ROOT

DEPLOY = ROOT / "deploy"
SECRETS = {"REDIS_PASSWORD": "redispassword", "FLOWER_PASSWORD": "flowerpassword", "ENSEMBLE_TOKEN": "gatewaytoken"}


@dataclass
class Service:
    command: list[str]
    env: dict[str, str]
    probes: dict[str, list[str]] = field(default_factory=dict)


def tool(name, *args, env=None, check=True, **options):
    program = find_program(name)
    assert program, f"{name} is missing. Run ./dev setup."
    env = {"PATH": os.environ["PATH"], "KUBECONFIG": os.devnull, **(env or {})}
    done = subprocess.run([program, *args], env=env, capture_output=True, text=True, timeout=60, **options)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def compose_config(env, check=True):
    files = ["--env-file", os.devnull, "--file", DEPLOY / "compose.yaml"]
    return tool("docker-compose", *files, "config", "--format", "json", env=env, check=check)


def compose():
    services = {}
    for name, service in json.loads(compose_config(SECRETS).stdout)["services"].items():
        kind, *test = service["healthcheck"]["test"]
        probe = ["sh", "-c", test[0].replace("$$", "$")] if kind == "CMD-SHELL" else test
        env = {name: value for name, value in service["environment"].items() if value is not None}
        services[name] = Service(service["command"], env, {"health": probe})
    return services


@cache
def kustomized(overlay):
    built = tool("kubectl", "kustomize", DEPLOY / "kubernetes" / overlay).stdout
    # With --local, kubectl turns YAML into JSON and asks no cluster.
    text = tool("kubectl", "annotate", "--local", "-f", "-", "-o", "json", "read=yes", input=built).stdout
    return [json.loads(each) for each in re.findall(r"^\{$.*?^\}$", text, re.MULTILINE | re.DOTALL)]


def pods(overlay="autoscaled"):
    having = [each for each in kustomized(overlay) if each["kind"] in ("Deployment", "StatefulSet")]
    return {each["metadata"]["name"]: each["spec"]["template"]["spec"] for each in having}


def kubernetes():
    return {name: _container(*pod["containers"]) for name, pod in pods().items()}


def _container(container):
    env, probes = {}, {}

    def expand(text):
        """As in Kubernetes, a variable sees only those above it."""
        return re.sub(r"\$\((\w+)\)", lambda found: env[found[1]], text)

    for variable in container["env"]:
        if "value" in variable:
            env[variable["name"]] = expand(variable["value"])
        elif not (secret := variable["valueFrom"]["secretKeyRef"]).get("optional"):
            env[variable["name"]] = SECRETS[secret["key"]]
    ports = {port["name"]: port["containerPort"] for port in container.get("ports", ())}
    for kind in ("startup", "readiness", "liveness"):
        if get := (probe := container.get(f"{kind}Probe", {})).get("httpGet"):
            url = f"http://127.0.0.1:{ports[get['port']]}{get['path']}"
            probes[kind] = ["curl", "--fail", "--silent", "--noproxy", "*", url]
        elif probe:
            probes[kind] = probe["exec"]["command"]
    return Service(list(map(expand, container["command"] + container.get("args", []))), env, probes)


def systemd():
    """With the logins in the environment file filled in, as its comment asks."""
    env = dict(re.findall(r"^(\w+)=(.*)$", (DEPLOY / "systemd/environment").read_text(), re.MULTILINE))
    env.update(FLOWER_BASIC_AUTH=f"admin:{SECRETS['FLOWER_PASSWORD']}", ENSEMBLE_TOKEN=SECRETS["ENSEMBLE_TOKEN"])
    services = {}
    for name, unit in {
        "room-service": "worker@",
        "kitchen": "worker@",
        "flower": "flower",
        "gateway": "gateway",
    }.items():
        text = (DEPLOY / f"systemd/ensemble-{unit}.service").read_text()
        line = re.search(r"^ExecStart=/opt/ensemble/venv/bin/(.*)$", text, re.MULTILINE)[1]
        values = {"%i": name, "%%": "%", **{f"${{{variable}}}": value for variable, value in env.items()}}
        line = re.sub(r"%.|\$\{\w+\}", lambda found, values=values: values[found[0]], line)
        services[name] = Service(shlex.split(line), env)
    return services


def dockerfile(instruction):
    return re.findall(rf"^{instruction} (.*)$", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)
