"""Model calls, to the provider in OPENAI_BASE_URL. BENCH_LIMIT is "requests per", if there is a limit."""

import os

from celery_ensemble import Ensemble, Model, RateLimit, Task, create_app

numbers = [int(each) for each in os.environ.get("BENCH_LIMIT", "").split()]
limit = RateLimit(requests=numbers[0], per=numbers[1]) if numbers else None
shares = {"ask": Task("{input}"), "stream": Task("{input}", stream=True)}
app = create_app(Ensemble("desk", model=Model("fake", rate_limit=limit, timeout=900), shares=shares))
