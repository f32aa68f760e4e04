from pydantic import BaseModel

from celery_ensemble import Agent, Ensemble, Model, NotFound, Task, Workflow, resource, tool

from .doers import connect, inner
from .probes import hold, model, note, work


class Advice(BaseModel):
    buy: bool
    reason: str


@tool
def stock(item: str, least: int = 1, db: str = resource(connect)) -> int:
    """Count the portions of an item."""
    work(item)
    if item == "unicorn":
        raise NotFound("we have no unicorn")
    return len(item)


@tool
def meet(me: str, other: str) -> str:
    note(me)
    hold(other)
    return f"{me} met {other}"


_chef = Agent("a chef", "feed the guests", "You trained in Lyon.")
pantry = Ensemble(
    "pantry",
    [Task("Cook {input}", name="cook", agent=_chef, tools=[stock, meet, inner], max_iterations=3)],
    model=model,
)

_facts = Task("Fetch", name="facts", handler=lambda ctx: "AAPL is at 175")
advise = Task("Advise on {symbol}", context=[_facts], expected_output="One line", output_type=Advice)
_render = Task("Render", context=[advise], handler=lambda ctx: f"<p>{ctx[advise].parsed.reason}</p>")
adviser = Ensemble("adviser", [_facts, advise, _render], model=model)
# Its server is the one that OPENAI_BASE_URL names.
over_http = Ensemble("over-http", [_facts, advise, _render], model=Model("any"))
cook_over_http = Ensemble("cook-over-http", [Task("Cook", tools=[stock])], model=Model("any"))

_research = Task("Research {topic}", name="research", agent=Agent("a researcher", "find facts"))
_write = Task("Write it up", name="write", context=[_research])
newsroom = Ensemble(
    "newsroom", [_research, _write, Task("Translate it", name="translate")], workflow=Workflow.HIERARCHICAL, model=model
)
