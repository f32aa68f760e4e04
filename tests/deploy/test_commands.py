"""Runs the very commands in deploy/. Only addresses, ports and folders are changed, to private ones on loopback."""

import base64
import json
import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from pathlib import Path

import pytest

from celery_ensemble import Client
from tests.deploy import manifests
from tests.deploy.manifests import DEPLOY, ROOT, SECRETS, Service
from tests.support.servers import TOOLS, find_redis, free_port, wait_until

BEARER = f"Bearer {SECRETS['ENSEMBLE_TOKEN']}"
BASIC = "Basic " + base64.b64encode(f"admin:{SECRETS['FLOWER_PASSWORD']}".encode()).decode()


class Host(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.ports = {port: str(free_port()) for port in ("6379", "5555", "7329")}
        programs = [Path(sys.executable).parent, *os.get_exec_path(), *sorted(TOOLS.glob("*/bin"))]
        self.env = {"PATH": os.pathsep.join(map(str, programs)), "TMPDIR": str(folder)}

    def private(self, text):
        places = {**self.ports, "0.0.0.0": "127.0.0.1", "@redis:": "@127.0.0.1:", "/data": str(self.folder)}
        return re.sub("|".join(map(re.escape, places)), lambda found: places[found[0]], text)

    def _options(self, service, command):
        env = {**self.env, **{name: self.private(value) for name, value in service.env.items()}}
        args = [find_redis() if word == "redis-server" else self.private(word) for word in command]
        return {"args": args, "env": env, "cwd": ROOT, "stdin": subprocess.DEVNULL}

    def start(self, service):
        process = subprocess.Popen(**self._options(service, service.command), process_group=0)
        self.callback(self._end, process)
        return process

    def _end(self, process):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def run(self, service, command):
        return subprocess.run(**self._options(service, command), stdout=subprocess.PIPE, text=True, timeout=60)

    def passes(self, service, probe):
        return self.run(service, service.probes[probe]).returncode == 0

    def http(self, port, path, login=None, body=None):
        headers = {"Content-Type": "application/json", **({"Authorization": login} if login else {})}
        with suppress(ConnectionError), closing(HTTPConnection("127.0.0.1", self.ports[port], timeout=60)) as server:
            server.request("POST" if body else "GET", path, body and json.dumps(body), headers)
            response = server.getresponse()
            return response.status, response.read().decode()


@pytest.fixture
def host(tmp_path):
    with Host(tmp_path) as host:
        yield host


def meal_of(job):
    return next((meal for task in job.record().children for meal in task.children), None)


@pytest.mark.parametrize("platform", ["compose", "kubernetes", "systemd"])
def test_a_deployment_serves_an_order_and_stops_gracefully(platform, host, redis_server):
    services = getattr(manifests, platform)()
    kitchen, running = services["kitchen"], {}
    if "redis" in services:
        running["redis"] = host.start(services["redis"])
        wait_until(lambda: all(host.passes(services["redis"], probe) for probe in services["redis"].probes))
    else:
        host.ports["6379"] = str(redis_server.port)
    running |= {name: host.start(service) for name, service in services.items() if name != "redis"}
    client = host.enter_context(Client(host.private(kitchen.env["CELERY_BROKER_URL"])))

    for port, path, login in (("5555", "/ensembles", BASIC), ("7329", "/metrics", BEARER)):
        assert wait_until(lambda port=port, path=path: host.http(port, path), 60)[0] == 401
        assert host.http(port, path, login)[0] == 200
    # The gateway takes requests only for ensembles that a worker has published.
    serving = re.compile(r'^ensemble_workers\{queue="(?:kitchen|room-service)"\} 1', re.MULTILINE)
    wait_until(lambda: len(serving.findall(host.http("7329", "/metrics", BEARER)[1])) == 2, 60)
    order = {"request_id": "first", "input": "Wagyu, room 403"}
    assert host.http("7329", "/ensembles/room-service/jobs", BEARER, order)[0] == 202
    assert "$75.00" in client.job("first").result(60).raw

    for name in ("kitchen", "flower", "gateway"):
        assert all(host.passes(services[name], probe) for probe in services[name].probes), name
    assert services["room-service"].probes == kitchen.probes
    if platform == "compose":
        findings = json.loads(host.run(kitchen, ["ensemble", "doctor", "--json"]).stdout)
        assert {each["verdict"] for each in findings} == {"ok"}
        alerts, metrics = (DEPLOY / "prometheus/alerts.yaml").read_text(), host.http("7329", "/metrics", BEARER)[1]
        for name in re.findall(r"\bensemble_\w+|\w+=\"\w+\"", alerts):
            assert re.search(rf"{name}\W", metrics), name

    job = client.submit("room-service", input="Tomato soup, room 12")
    wait_until(lambda: (meal := meal_of(job)) and meal.started_at)
    for name in ("kitchen", "flower", "gateway"):
        running[name].terminate()
    assert "tomato soup" in job.result(60).raw
    assert meal_of(job).attempts == 1
    running["room-service"].terminate()
    assert [running[name].wait(60) for name in ("kitchen", "room-service", "flower", "gateway")] == [0] * 4

    if platform == "kubernetes":
        assert not host.passes(kitchen, "liveness")
        running["redis"].kill()
        running["redis"].wait()
        assert host.passes(kitchen, "liveness"), "an outage of Redis must not restart the workers"
        host.start(services["redis"])
        wait_until(lambda: host.passes(services["redis"], "readiness"))
        assert job.status().state == "COMPLETED"


def test_the_images_own_command_serves_the_whole_hotel_with_no_other_set_up(host, redis_server):
    host.ports["6379"] = str(redis_server.port)
    image = Service(json.loads(manifests.dockerfile("CMD")[-1]), {"CELERY_BROKER_URL": "redis://127.0.0.1:6379/0"})
    host.start(image)
    done = host.run(image, ["ensemble", "submit", "room-service", "--input", "Club sandwich, room 205", "--wait"])
    assert (done.returncode, done.stdout) == (0, "Your club sandwich for room 205 is on its way. That is $18.00.\n")
