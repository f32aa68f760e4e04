"""The two ensembles. Room service's graph comes from each task's `context`:

    take-order -> check-stock -+-> price -+-> cook (in the kitchen) -> write-note
                               +-> book --+
"""  # fmt: skip

import os
import re
import time

from pydantic import BaseModel

from celery_ensemble import Ensemble, InvalidInput, Model, NetworkTask, NotFound, Task, TaskContext, ToolError, tool

from .inventory import MENU, database

COOKING_SECONDS = 1.0


class Order(BaseModel):
    room: str
    dish: str


@tool
def prepare_meal(order: Order) -> str:
    """Cook one dish for a room."""
    time.sleep(COOKING_SECONDS)
    return f"{order.dish} for room {order.room}"


kitchen = Ensemble("kitchen", shares={"prepare-meal": prepare_meal})


def take_order(ctx: TaskContext) -> Order:
    """From a row with a room and a dish, or from text such as "Club sandwich, room 205"."""
    given = ctx.inputs
    if said := re.fullmatch(r"(?P<dish>.+?),? (?:for |to )?room (?P<room>\w+)\.?", str(given.get("input")), re.I):
        given = said.groupdict()
    if not (given.get("room") and given.get("dish")):
        raise InvalidInput('an order needs a room and a dish. Give both, or text such as "Club sandwich, room 205".')
    return Order(room=str(given["room"]).strip(), dish=str(given["dish"]).strip().lower())


def check_stock(ctx: TaskContext) -> Order:
    order = ctx[take].parsed
    with database() as db:
        found = db.execute("SELECT portions FROM stock WHERE dish = ?", [order.dish]).fetchone()
    if found is None:
        raise NotFound(f"{order.dish!r} is not on the menu. Choose from: {', '.join(MENU)}.")
    if not found[0]:
        raise ToolError(f"the {order.dish} is sold out")
    return order


def price_order(ctx: TaskContext) -> str:
    with database() as db:
        (cents,) = db.execute("SELECT cents FROM stock WHERE dish = ?", [ctx[check].parsed.dish]).fetchone()
    return f"${cents / 100:.2f}"


def book_portion(ctx: TaskContext) -> Order:
    order = ctx[check].parsed
    with database() as db:
        # After a crash a task runs again with the same key, so the portion is taken only once.
        booking = [ctx.idempotency_key, order.room, order.dish]
        if db.execute("INSERT OR IGNORE INTO bookings VALUES (?, ?, ?)", booking).rowcount:
            db.execute("UPDATE stock SET portions = portions - 1 WHERE dish = ?", [order.dish])
    return order


def standard_note(ctx: TaskContext) -> str:
    return f"Your {ctx[cook].raw} is on its way. That is {ctx[price].raw}."


take = Task("Take the order", name="take-order", handler=take_order, output_type=Order)
check = Task("Check the stock", name="check-stock", context=[take], handler=check_stock, output_type=Order)
price = Task("Price the order", name="price", context=[check], handler=price_order)
book = Task("Book a portion", name="book", context=[check], handler=book_portion, output_type=Order)
# The kitchen gets the output of the last task in the context. While it cooks, room service holds no worker.
cook = Task("Have it cooked", name="cook", context=[price, book], handler=NetworkTask("kitchen", "prepare-meal"))

model = Model(os.environ.get("HOTEL_MODEL", "gpt-4.1-mini")) if os.environ.get("OPENAI_API_KEY") else None
note = Task(
    "Write one friendly sentence to tell the guest that this meal is on its way, and its price.",
    name="write-note",
    context=[cook, price],
    handler=None if model else standard_note,
)

room_service = Ensemble("room-service", [take, check, price, book, cook, note], model=model)
