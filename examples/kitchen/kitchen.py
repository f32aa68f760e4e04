"""The kitchen shares a task and a tool, and serves them on a port. It needs no Redis.

    pip install '.[gateway]'
    python examples/kitchen/kitchen.py [PORT]

With OPENAI_API_KEY set a real model cooks; without it, a script does.
"""

import os
import sys
import threading
from contextlib import suppress

from celery_ensemble import Ensemble, Model, NotFound, Task, tool
from celery_ensemble.testing import ScriptedModel

PANTRY = {"wagyu": 3, "salmon": 8, "club sandwich": 20}


@tool(read_only=True)
def check_inventory(ingredient: str) -> str:
    """Say how many portions of an ingredient there are."""
    for name, portions in PANTRY.items():
        if name in ingredient.lower():
            return f"{name}: {portions} portions"
    raise NotFound(f"the pantry has no {ingredient}. It has: {', '.join(PANTRY)}.")


def cook(prompt):
    order = prompt.text.splitlines()[0].partition(": ")[2]
    return f"Preparing {order}. Ready in 25 minutes."


kitchen = Ensemble(
    "kitchen",
    model=Model("gpt-4.1-mini") if os.environ.get("OPENAI_API_KEY") else ScriptedModel(cook),
    shares={
        "prepare-meal": Task("Prepare this meal: {input}", expected_output="What is being made, and when it is ready"),
        "check-inventory": check_inventory,
    },
)

if __name__ == "__main__":
    with kitchen.start(port=int(sys.argv[1]) if sys.argv[1:] else 7329) as service, suppress(KeyboardInterrupt):
        print(f"The kitchen is open at ws://127.0.0.1:{service.port}/ws", flush=True)
        threading.Event().wait()
