import random
import zlib

from celery_ensemble import Ensemble, Task, Workflow

from .probes import hold, note, work

_a = Task("A", handler=lambda ctx: work("A"))
_b = Task("B", handler=lambda ctx: hold("C is done") and work("B"))
_c = Task("C", context=[_a], handler=lambda ctx: work("C"))
n_shape = Ensemble("n-shape", [_a, _b, _c, Task("D", context=[_a, _b], handler=lambda ctx: work("D"))])

WIDTH = LENGTH = 300
_leaves = [Task(str(number), handler=lambda ctx: int(ctx.description)) for number in range(WIDTH)]
wide = Ensemble(
    "wide", [*_leaves, Task("Join", context=_leaves, handler=lambda ctx: [each.parsed for each in ctx.context_outputs])]
)

_links = [Task("Begin", handler=lambda ctx: 1)]
while len(_links) < LENGTH:
    _links.append(Task("Add one", context=_links[-1:], handler=lambda ctx: ctx.context_outputs[0].parsed + 1))
long = Ensemble("long", _links)

routed = Ensemble("routed", [Task("Render", queue="gpu", handler=lambda ctx: note("rendered"))])


def value(name, salt, earlier):
    """It depends on every input, and on their order."""
    return zlib.crc32(repr((name, salt, earlier)).encode())


def _node(ctx):
    work(ctx.description)
    return value(ctx.description, ctx.inputs["input"], [each.parsed for each in ctx.context_outputs])


def shape(seed):
    """Each node with those that it needs, which come before it."""
    draw = random.Random(seed)
    density, needs = draw.choice([0.1, 0.3, 0.7]), {}
    for number in range(draw.randint(1, 14)):
        needs[f"n{number}"] = [name for name in draw.sample(list(needs), len(needs)) if draw.random() < density]
    return needs


def _ensemble(seed):
    tasks = {}
    for name, needs in shape(seed).items():
        tasks[name] = Task(name, name=name, context=[tasks[each] for each in needs], handler=_node)
    declared = random.Random(seed).sample(list(tasks.values()), len(tasks))
    return Ensemble(f"random-{seed}", declared, workflow=Workflow.PARALLEL, on_error="continue")


RANDOM = [_ensemble(seed) for seed in range(20)]
