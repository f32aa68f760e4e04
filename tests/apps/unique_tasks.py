"""The app of dropin.py, with tasks that have unique keys, and schedules for beat."""

from celery_ensemble import RateLimit, Unique
from tests.apps.dropin import act, app, single

HOUR = 3600


def on_doc(doc, label, gate=None, then=None):
    return act(label, gate, then=then)


def stumble(self, doc, label, gate=None, countdown=0):
    act(f"{label} try {self.request.retries}", gate)
    if not self.request.retries:
        raise self.retry(countdown=countdown)
    return label


for when_busy in ("queue", "skip", "replace"):
    unique = Unique("doc:{doc}", when_busy=when_busy)
    app.task(on_doc, name=when_busy, unique=unique)
    app.task(on_doc, name=f"{when_busy}_early", unique=unique, acks_late=False)
    app.task(stumble, name=f"{when_busy}_stumble", unique=unique, bind=True)

app.task(on_doc, name="debounced", unique=Unique("doc:{doc}", debounce=HOUR, max_wait=0.3))
app.task(on_doc, name="slow_to_start", unique=Unique("doc:{doc}", debounce=HOUR))
app.task(stumble, name="debounced_stumble", unique=Unique("doc:{doc}", debounce=0.05), bind=True, acks_late=False)
app.task(on_doc, name="limited_too", unique=Unique("doc:{doc}"), limits=[RateLimit(concurrent=1)])


@app.task(name="misnamed", unique=Unique("{page}"))
def misnamed(doc, label, **others):
    on_doc(doc, label)


@app.task(name="become_itself", bind=True, unique=Unique("become"))
def become_itself(self, times):
    return self.replace(self.s(times - 1)) if times else "itself"


app.add_periodic_task(0.1, app.signature("skip", ["beat", "task", "beat"]))
app.add_periodic_task(0.1, single.signature({"label": "run", "gate": "beat"}, unique=Unique("beat", when_busy="skip")))
