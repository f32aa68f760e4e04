from celery_ensemble import Ensemble, create_app

from . import agents, delegation, doers, failures, graphs, reviews, tasks

ENSEMBLES = [
    *graphs.RANDOM,
    *(
        each
        for module in (agents, delegation, doers, failures, graphs, reviews, tasks)
        for each in vars(module).values()
        if isinstance(each, Ensemble)
    ),
]
app = create_app(*ENSEMBLES)
