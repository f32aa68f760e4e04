import json

import pytest

from celery_ensemble.gateway import sockets
from tests.apps.gateway_diner import calls, gates
from tests.support.proxy import Proxy
from tests.support.servers import wait_until


def ask(socket, **fields):
    socket.send(json.dumps({"type": "task_request", "ensemble": "diner", **fields}))


def until(socket, kind):
    frames = [json.loads(socket.recv(30))]
    while frames[-1]["type"] != kind:
        frames.append(json.loads(socket.recv(30)))
    return frames


def test_a_request_is_accepted_then_progresses_then_is_answered(gateway, name):
    with gateway.socket() as socket:
        ask(socket, input={"item": "rice"}, request_id=name)
        accepted, *progress, response = until(socket, "task_response")
    assert accepted["type"] == "task_accepted"
    assert {"queue_position", "estimated_completion"} <= set(accepted)
    assert {each["type"] for each in progress} == {"task_progress"}
    events = [(each["event"]["type"], each["event"]["name"]) for each in progress]
    assert events.index(("task_completed", "count")) < events.index(("task_started", "report"))
    assert (response["status"], response["result"]) == ("COMPLETED", "2 left")
    assert {each["request_id"] for each in (accepted, *progress, response)} == {name}


def test_a_slow_request_holds_up_no_other(gateway, name):
    with gateway.socket() as socket:
        ask(socket, task="hold", input=name)
        ask(socket, task="stock", input="dodo")
        assert until(socket, "task_response")[-1]["error"] == "NotFound: there is no dodo"
        gates[name].set()
        assert until(socket, "task_response")[-1]["result"] == f"{name} is ready"


def test_after_a_lost_connection_the_same_request_gives_the_same_job(gateway, name):
    with gateway.socket() as socket:
        ask(socket, task="hold", input=name, request_id=name)
        until(socket, "task_progress")
    wait_until(lambda: f"ensemble:events:{name}" not in gateway.link.broker.store.watchers.channels)
    with gateway.socket() as socket:
        for _ in range(2):
            ask(socket, task="hold", input=name, request_id=name)
            until(socket, "task_accepted")
        gates[name].set()
        assert until(socket, "task_response")[-1]["status"] == "COMPLETED"
        socket.send("")
        assert json.loads(socket.recv(30))["type"] == "error"
    assert calls[name] == 1


@pytest.mark.parametrize(
    ("frame", "error"),
    [
        ("{nope", "InvalidRequest"),
        (b"\xff", "InvalidRequest"),
        ("[" * 100_000, "InvalidRequest"),
        ('{"type": "call", "method": "GET", "path": "/reviews"}', "InvalidRequest"),
        ('{"type": "task_request"}', "InvalidRequest"),
        ('{"type": "task_request", "ensemble": "diner", "priority": []}', "InvalidRequest"),
        ('{"type": "task_request", "ensemble": "diner", "request_id": 7}', "InvalidRequest"),
        ('{"type": "task_request", "ensemble": "celery", "request_id": "mine"}', "NotFound"),
    ],
    ids=lambda value: ascii(value)[-30:],
)
def test_a_bad_frame_gets_an_error_and_the_socket_lives_on(gateway, frame, error):
    with gateway.socket() as socket:
        socket.send(frame)
        reply = json.loads(socket.recv(30))
        assert (reply["type"], reply["error"]) == ("error", error)
        assert reply["request_id"] == ("mine" if error == "NotFound" else None)
        ask(socket, task="echo", input="hi")
        assert until(socket, "task_response")[-1]["result"] == "hi"


def test_a_gateway_of_one_ensemble_needs_no_name(open_gateway):
    with open_gateway(only="bar").socket() as socket:
        socket.send(json.dumps({"type": "task_request", "task": "echo", "input": "hi"}))
        assert until(socket, "task_response")[-1]["result"] == "hi"


def test_a_socket_has_only_so_many_requests_open(gateway, monkeypatch, name):
    monkeypatch.setattr(sockets, "MOST_OPEN", 1)
    with gateway.socket() as socket:
        ask(socket, task="hold", input=name)
        ask(socket, task="echo", request_id=name)
        assert until(socket, "error")[-1]["error"] == "QueueFull"
    gates[name].set()
    assert gateway("GET", f"/jobs/{name}").status == 404


def test_following_outlasts_an_outage_of_redis(open_gateway, diner_redis, direct, name):
    with Proxy(diner_redis.port) as proxy:
        gateway = open_gateway(f"redis://127.0.0.1:{proxy.port}")
        with gateway.socket() as socket:
            ask(socket, task="hold", input=name, request_id=name)
            until(socket, "task_progress")
            proxy.block()
            gates[name].set()
            direct.job(name).response(30)
            assert gateway("GET", "/health/ready").status == 503
            proxy.unblock()
            assert until(socket, "task_response")[-1]["status"] == "COMPLETED"
        gateway.close()
