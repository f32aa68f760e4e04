"""Ways to declare queues, to prefetch and to name a broker."""

import pytest
from celery import chord
from kombu.transport.redis import Transport

from tests.differential.sides import deployed
from tests.support.servers import RedisServer
from tests.workers.sites import PATIENCE


@pytest.fixture(scope="module")
def shared_sides():
    with deployed("configured", "-c", "1", settings={"worker_prefetch_multiplier": 0}) as sides:
        yield sides


def test_a_queue_with_several_bindings_gets_the_messages_of_each(sides):
    def observe(side):
        describe = side.app.tasks["describe"]
        sent = [describe.apply_async(exchange="media", routing_key=key) for key in ("media.video", "media.image")]
        return [result.get(PATIENCE)["delivery_info"]["routing_key"] for result in sent]

    assert sides.same(observe) == ["media.video", "media.image"]


def test_with_no_limit_on_prefetch_celery_batches_fills_its_batches(sides):
    def observe(side):
        sent = [side.app.tasks["batched"].delay(number) for number in range(60)]
        return [result.get(PATIENCE) for result in sent], side.notes

    assert sides.same(observe) == (list(range(60)), ["batch of 20"] * 3)
    sides.attached.settle()


def test_with_no_limit_on_prefetch_any_number_may_wait_for_a_rate_limit(deploy):
    # These wait for hours, so they would keep the shared workers from ever falling idle.
    sides = deploy("configured", "-c", "1", settings={"worker_prefetch_multiplier": 0})
    assert sides.same(lambda side: overtake(side, waiting=100)) == "other"


def overtake(side, waiting):
    for _ in range(waiting):
        side.app.tasks["hourly"].delay("limited")
    return side.app.tasks["act"].delay("other").get(PATIENCE)


def test_tasks_that_wait_for_a_rate_limit_hold_up_no_other(deploy):
    sides = deploy("configured", workers=False)
    # Stock Celery needs a prefetch count above the number that wait.
    sides.stock.worker("-c", "4", wait=False)
    sides.attached.worker("-c", "1", wait=False)
    assert sides.same(lambda side: overtake(side, waiting=13)) == "other"
    assert sides.same(lambda side: side.notes) == ["limited", "other"]


def run_a_chord(side):
    add, total = side.app.tasks["add"], side.app.tasks["total"]
    return chord([add.s(1, 1), add.s(2, 2).set(countdown=0.1)], total.s()).delay().get(PATIENCE)


def configure(sides, settings_of):
    for side in sides:
        side.options["settings"] = settings_of(side)
        side.app = side.producer()


def test_the_user_the_password_the_port_and_the_database_may_be_settings(deploy, monkeypatch):
    sides = deploy("plain", workers=False)

    def settings_of(side):
        broker = side.enter_context(RedisServer(password="not this one"))
        broker.client().execute_command("ACL", "SETUSER", "shop", "on", ">secret", "~*", "&*", "+@all")
        login = {"broker_user": "shop", "broker_password": "secret", "broker_port": broker.port, "broker_vhost": "3"}
        return {"broker_url": "redis://127.0.0.1", **login}

    configure(sides, settings_of)
    # Were the port ignored, this would fail on a server of the test's own, before a worker could try port 6379.
    monkeypatch.setattr(Transport, "default_port", sides.attached.server.port)
    assert sides.attached.app.ensemble_attachment.broker.workers() == []
    sides.start_workers()
    assert sides.same(run_a_chord) == 6


def test_of_a_list_of_brokers_the_first_that_answers_is_used(deploy):
    sides = deploy("plain", workers=False)

    def settings_of(side):
        down, side.second = side.enter_context(RedisServer()), side.enter_context(RedisServer())
        down.kill()
        return {"broker_url": [down.url, side.second.url, side.url]}

    configure(sides, settings_of)
    sides.start_workers()
    assert sides.same(run_a_chord) == 6
    # A stock worker would now fail the chord, as it tries to send the body to the broker that has gone.
    sides.attached.second.kill()
    assert run_a_chord(sides.attached) == 6
