"""The buttons. Each does one thing, then sends the browser back to a page that says so."""

from tornado.web import url

from ..client.broker_link import BrokerLink
from ..client.typed_text import signal_value
from ..monitoring import inspection
from ..queues.broker import Broker
from ..queues.tenants import Paused
from .handler import Handler


class JobAction(Handler):
    """A button on a job's page."""

    section = "jobs"

    def back(self, done: str) -> None:
        """Send the browser to the job's page, which then says what was `done`."""
        self.redirect(self.link("job", id=self.text("job"), done=done), status=303)


class Cancel(JobAction):
    """Cancels a job or, with `force`, ends one whose undos have not finished."""

    async def post(self) -> None:
        job, force = self.text("job"), bool(self.text("force"))
        cancelled = await self.source.ask(lambda broker: BrokerLink(broker).cancel(job, force))
        self.back("cancel" if cancelled else "finished")


class Retry(JobAction):
    """Retries a request."""

    async def post(self) -> None:
        retried = await self.source.ask(lambda broker: BrokerLink(broker).retry(self.text("job")))
        self.back("retry" if retried else "no-retry")


class Send(JobAction):
    """Gives a request a signal. Its form has an id of its own, so sending that form twice delivers one."""

    async def post(self) -> None:
        job, name, signal_id = self.text("job"), self.text("name").strip(), self.text("signal_id") or None
        value = signal_value(self.text("value")) if self.text("value") else None
        sent = await self.source.ask(lambda broker: BrokerLink(broker).send(job, name, value, signal_id))
        self.back("signal" if sent else "unsent")


class RemoveLetter(Handler):
    """Replays or discards a dead letter."""

    section = "dead"

    async def post(self, action: str) -> None:
        is_done = await self.source.ask(inspection.remove_dead_letter, self.text("letter"), replay=action == "replay")
        self.redirect(self.link("dead", done=action if is_done else "obsolete"), status=303)


class Pause(Handler):
    """Pauses or resumes a queue, a tenant, or a tenant in one queue."""

    async def post(self, action: str) -> None:
        what = Paused(self.text("queue") or None, self.text("tenant") or None)
        is_changed = await self.source.ask(Broker.set_paused, what, action == "pause")
        page = "tenants" if self.text("from") == "tenants" else ""
        place = {name: self.text(name) for name in ("name", "page")}
        self.redirect(self.link(page, **place, done=action if is_changed else f"no-{action}"), status=303)


ROUTES = [
    url("/ensembles/cancel", Cancel),
    url("/ensembles/retry", Retry),
    url("/ensembles/send", Send),
    url("/ensembles/(replay|discard)", RemoveLetter),
    url("/ensembles/(pause|resume)", Pause),
]
