import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest

from celery_ensemble import NetworkTask, TaskExecutionError
from celery_ensemble.testing import fleet
from examples.hotel import ensembles, inventory
from tests.support.provider import FakeProvider
from tests.support.servers import free_port
from tests.support.workers import ROOT


@contextmanager
def demo(*args, **env):
    """It has a process group of its own, which must be empty once it has ended."""
    with subprocess.Popen(
        [sys.executable, "-u", "-m", "examples.hotel", *args],
        cwd=ROOT,
        env={**os.environ, **env},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        process_group=0,
    ) as process:
        try:
            yield process
            process.wait(60)
            with pytest.raises(ProcessLookupError):
                os.killpg(process.pid, 0)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def check_story(process):
    story = process.stdout.read()
    assert process.wait() == 0, story
    assert re.search(r"queue .* < 118 LOW", story), story
    assert re.search(r"started +901 CRITICAL waited .* ahead of \d that came earlier", story), story
    assert re.search(r"started +118 LOW waited .* was promoted", story), story
    assert "226 NORMAL the lobster is sold out" in story
    assert "Served 9 of 10" in story
    return story


def test_on_workers_critical_goes_first_and_low_is_promoted(redis_server):
    with demo(CELERY_BROKER_URL=redis_server.url) as process:
        assert "Your wagyu for room 403 is on its way. That is $75.00." in check_story(process)


def test_in_one_process_the_story_is_the_same_and_a_model_writes_the_notes():
    nowhere = f"redis://127.0.0.1:{free_port()}"
    with (
        FakeProvider("[b]Enjoy![/b]") as provider,
        demo("--in-process", OPENAI_API_KEY="test", OPENAI_BASE_URL=provider.url, CELERY_BROKER_URL=nowhere) as process,
    ):
        assert check_story(process).count('"[b]Enjoy![/b]"') == 9
    assert any("wagyu for room 403" in str(each.body) and "$75.00" in str(each.body) for each in provider.requests)


def test_ending_the_demo_ends_its_workers(redis_server):
    with demo(CELERY_BROKER_URL=redis_server.url) as process:
        assert any("started" in line for line in process.stdout)
        process.terminate()
        assert "Traceback" not in process.stdout.read()
    assert process.returncode == 128 + signal.SIGTERM


def test_without_redis_it_says_what_to_do():
    with demo(CELERY_BROKER_URL=f"redis://127.0.0.1:{free_port()}") as process:
        assert "add --in-process" in process.stdout.read()
    assert process.returncode == 1


def test_an_order_takes_one_portion_and_a_bad_one_none(tmp_path, monkeypatch):
    monkeypatch.setenv("HOTEL_DATABASE", str(tmp_path / "hotel.sqlite3"))
    stub = NetworkTask.stub("kitchen", "prepare-meal", "meal")
    with fleet(ensembles.room_service, replace={"prepare-meal": stub}) as test:
        assert "$75.00" in test.client.submit("room-service", input="Wagyu, room 403").result(30).raw
        for order, fault in [(None, "a room and a dish"), ("Wagyu", "a room and a dish"), ("Eel, room 1", "the menu")]:
            with pytest.raises(TaskExecutionError, match=fault):
                test.client.submit("room-service", input=order).result(30)
    with inventory.database() as db:
        assert db.execute("SELECT room, dish FROM bookings").fetchall() == [("403", "wagyu")]
        assert db.execute("SELECT portions FROM stock WHERE dish = 'wagyu'").fetchone() == (4999,)
