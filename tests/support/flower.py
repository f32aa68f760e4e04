"""Real Flower processes for tests, and a plain HTTP client for them."""

import os
import re
import subprocess
import sys
import tempfile
from http.client import HTTPConnection
from typing import NamedTuple
from urllib.parse import urlencode

from tests.support.servers import wait_until
from tests.support.workers import ROOT

_WITH_TAB = "import sys; from celery_ensemble.flower_tab import main; main(sys.argv[1], sys.argv[2:])"


class Reply(NamedTuple):
    status: int
    headers: dict
    text: str


class Flower:
    """Flower with the tab or, given the module of an app, stock `celery -A app flower`."""

    def __init__(self, url, *options, app=None, env=None):
        start = ["-m", "celery", "-A", app, "flower", "--address=127.0.0.1"] if app else ["-c", _WITH_TAB, url]
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115 (it lasts as long as the process)
        self.process = subprocess.Popen(
            [sys.executable, *start, "--port=0", *options],
            cwd=ROOT,
            env={**os.environ, **({"CELERY_BROKER_URL": url} if app else {}), **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=subprocess.STDOUT,
        )

    @property
    def log(self):
        return os.pread(self._log.fileno(), 10**8, 0).decode(errors="replace")

    @property
    def port(self):
        def announced():
            assert self.process.poll() is None, self.log
            return re.search(r"Visit me at http://127\.0\.0\.1:(\d+)", self.log)

        return int(wait_until(announced, 60, "Flower did not start")[1])

    def url(self, path=""):
        return f"http://127.0.0.1:{self.port}{path}"

    def request(self, path, form=None, headers=None):
        """With a `form` it is a POST. Redirects are not followed."""
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            if form is None:
                connection.request("GET", path, headers=headers or {})
            else:
                kind = {"Content-Type": "application/x-www-form-urlencoded"}
                connection.request("POST", path, urlencode(form), {**kind, **(headers or {})})
            reply = connection.getresponse()
            return Reply(reply.status, dict(reply.headers), reply.read().decode())
        finally:
            connection.close()

    def __enter__(self):
        return self

    def __exit__(self, failed, *_):
        self.process.kill()
        self.process.wait()
        if failed:
            print(self.log[-8000:])
        self._log.close()
