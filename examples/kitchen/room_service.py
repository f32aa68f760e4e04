"""Room service has none of the kitchen's code. Its model calls the kitchen's shares over a WebSocket.

    python examples/kitchen/room_service.py [URL]

It waits until kitchen.py answers.
With OPENAI_API_KEY set a real model takes the order; without it, a script does.
"""

import os
import sys

from celery_ensemble import Client, Ensemble, Model, NetworkTask, NetworkTool, Task
from celery_ensemble.testing import ScriptedModel, ToolCall


def waiter(prompt):
    heard = [message["content"] for message in prompt.messages if message["role"] == "tool"]
    steps = [
        ToolCall("check-inventory", ingredient="wagyu"),
        ToolCall("prepare-meal", input="wagyu steak, medium-rare, for room 403"),
        f"The kitchen says: {'. '.join(heard)}",
    ]
    return steps[len(heard)]


def room_service(kitchen: Client) -> Ensemble:
    take_order = Task(
        "Handle this guest's request, checking the stock first: {input}",
        name="take-order",
        tools=[
            NetworkTask("kitchen", "prepare-meal", client=kitchen),
            NetworkTool("kitchen", "check-inventory", client=kitchen),
        ],
    )
    model = Model("gpt-4.1-mini") if os.environ.get("OPENAI_API_KEY") else ScriptedModel(waiter)
    return Ensemble("room-service", [take_order], model=model)


if __name__ == "__main__":
    with Client(sys.argv[1] if sys.argv[1:] else "ws://127.0.0.1:7329/ws") as client:
        print(room_service(client).run("Wagyu steak, medium-rare, room 403").raw)
