"""`world` runs one test twice: in this process, and on real Celery workers."""

import shutil

import pytest

from celery_ensemble import Client, JobState
from celery_ensemble.testing import fleet
from tests.apps.world.ensembles import ENSEMBLES
from tests.apps.world.probes import FOLDER
from tests.support.provider import FakeProvider
from tests.support.servers import RedisServer, wait_until
from tests.support.workers import Worker

PATIENCE = 90


class World:
    def __init__(self, client, provider, drain=None):
        self.client, self.provider, self._drain = client, provider, drain
        self.in_process = drain is not None
        self.jobs = []

    def submit(self, ensemble, share=None, input=None, **options):
        self.jobs.append(self.client.submit(ensemble, share, input, **options))
        return self.jobs[-1]

    def run(self, ensemble, inputs=None):
        return ensemble.run(inputs) if self.in_process else self.submit(ensemble, None, inputs).result(PATIENCE)

    def call(self, ensemble, share, input=None):
        """The output of one share."""
        return self.submit(ensemble, share, input).result(PATIENCE)[share]

    def until(self, condition):
        def look():
            if self._drain:
                self._drain()
            return condition()

        return wait_until(look, PATIENCE)

    def review(self, job):
        (review,) = self.until(lambda: self.client.reviews(job_id=job.id))
        return review

    def parked(self, job, reason):
        self.until(lambda: (now := job.status()).state == JobState.WAITING and reason in (now.waiting_for or ""))


@pytest.fixture(scope="session")
def _folder(tmp_path_factory):
    return tmp_path_factory.mktemp("probes")


@pytest.fixture
def probes(_folder, monkeypatch):
    """An empty folder for notes. Workers that the test starts inherit it."""
    shutil.rmtree(_folder)
    _folder.mkdir()
    monkeypatch.setenv(FOLDER, str(_folder))


@pytest.fixture(scope="session")
def _provider():
    with FakeProvider() as provider:
        yield provider


def _environment(provider):
    return {"OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": "none"}


@pytest.fixture(scope="session")
def _workers(_folder, _provider):
    """Two, so that a job wakes in a process where it did not park. Neither serves the queue "gpu"."""
    env = {FOLDER: str(_folder), **_environment(_provider)}
    options = ("-c", "4", "-X", "gpu")
    with (
        RedisServer() as redis,
        Worker("tests.apps.world.app", redis.url, *options, env=env, wait=False) as one,
        Worker("tests.apps.world.app", redis.url, *options, env=env) as two,
    ):
        one.wait_until_ready()
        yield redis.url, [one, two]


@pytest.fixture(params=["process", "workers"])
def world(request, probes, _provider, monkeypatch):
    for name, value in _environment(_provider).items():
        monkeypatch.setenv(name, value)
    if request.param == "process":
        with fleet(*ENSEMBLES, slots=8) as test:
            yield World(test.client, _provider, test.drain)
        return
    url, workers = request.getfixturevalue("_workers")
    with Client(url) as client:
        made = World(client, _provider)
        made.url = url
        yield made
        for job in made.jobs:
            job.cancel()
    for worker in workers:
        assert worker.process.poll() is None, worker.log
