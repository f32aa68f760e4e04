"""An app made by create_app, whose ensemble is named late and started by beat."""

import os

from celery_ensemble import Ensemble, Task, create_app

app = create_app("tests.apps.created:clock", aging=None)
clock = Ensemble("clock", [Task("Tick", name="tick", handler=lambda ctx: {"pid": os.getpid(), **ctx.inputs})])

app.conf.beat_schedule = {"by name": {"task": "clock.run", "schedule": 0.2, "kwargs": {"inputs": {"by": "name"}}}}
app.add_periodic_task(0.2, clock.signature({"by": "signature"}), name="by signature")
