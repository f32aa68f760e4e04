"""An ensemble on an app that sends no events, so that nothing watches its runs."""

import os

from celery import Celery

from celery_ensemble import Ensemble, Task, attach

errand = Ensemble("errand", [Task("Post a letter", handler=lambda ctx: "posted")])
app = attach(Celery("one_step", broker=os.environ["CELERY_BROKER_URL"]), errand)
