from celery_ensemble import create_app

from .ensembles import ENSEMBLES

app = create_app(*ENSEMBLES)
