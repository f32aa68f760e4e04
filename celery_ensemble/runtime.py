"""Supplies what definitions need of the layers above them."""

import json
from collections.abc import Callable
from typing import Any

from celery import signature as celery_signature

from .orchestration import templates
from .orchestration.definitions.ensemble import Ensemble, plan_of
from .orchestration.definitions.tool import Tool
from .orchestration.request_results import read_output
from .orchestration.results import EnsembleOutput
from .queues.labels import Tags, check_tags, check_tenant
from .queues.payloads import dump
from .queues.priority import Priority
from .queues.records import Entry
from .queues.starts import Unique, check_unique, unique_as_json
from .service import Service
from .workers.canvas.of_users import call_of_canvas
from .workers.celery.attachment import app_of
from .workers.embedded.local import local_broker, run_to_end
from .workers.label_headers import TAGS, TENANT, UNIQUE


class Runtime:
    """What stands behind the methods by which a definition is run, served or sent."""

    start = Service
    call_of_canvas = staticmethod(call_of_canvas)

    def run(
        self, ensemble: Ensemble, inputs: Any, tenant: str | None, tags: Tags, stop: Callable[[], bool]
    ) -> EnsembleOutput:
        """Run an ensemble in this process. It is cancelled once `stop` returns true."""
        text = dump(inputs, f"the input of ensemble {ensemble.name!r}")
        templates.require(
            plan_of(ensemble).fields, templates.as_inputs(json.loads(text)), f"ensemble {ensemble.name!r}"
        )
        with run_to_end(ensemble, None, text, stop=stop, tenant=tenant, tags=tags) as entry:
            return read_output(local_broker(), entry, ensemble)

    def call(self, tool: Tool[..., Any], text: str, keywords: bool) -> Entry:
        """Run one tool in this process, and return its finished job."""
        name = "tool" if tool.name == "run" else tool.name
        with run_to_end(Ensemble("local", shares={name: tool}), name, text, keywords) as entry:
            return entry

    def signature(self, ensemble: Ensemble, inputs: Any, tenant: str | None, tags: Tags, unique: Unique | None) -> Any:
        """The Celery signature of an ensemble's run."""
        text = dump(inputs, f"the input of ensemble {ensemble.name!r}")
        options: dict[str, Any] = {"queue": ensemble.name, "priority": int(Priority.NORMAL), "app": app_of(ensemble)}
        labels = {
            TENANT: None if tenant is None else check_tenant(tenant),
            TAGS: None if tags is None else check_tags(tags),
            UNIQUE: None if unique is None else unique_as_json(check_unique(unique)),
        }
        if headers := {name: value for name, value in labels.items() if value}:
            options["headers"] = headers
        given = {} if inputs is None else {"inputs": json.loads(text)}
        return celery_signature(f"{ensemble.name}.run", kwargs=given, **options)
