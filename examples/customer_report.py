"""A doer that looks up every order of one customer at once, then asks a model one question about them.

    python examples/customer_report.py

With OPENAI_API_KEY set a real model answers, and otherwise a scripted one.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from pydantic import BaseModel

from celery_ensemble import DoerContext, Grade, Model, NotFound, doer, quick_question, resource, tool
from celery_ensemble.testing import ScriptedModel

ORDERS = [
    ("A-1001", "ana", "delivered"),
    ("A-1002", "ana", "held at customs"),
    ("A-1003", "ana", "shipped"),
    ("B-2001", "ben", "packed"),
]


class CustomerQuestion(BaseModel):
    customer_id: str
    question: str


class OrderStatus(BaseModel):
    number: str
    status: str


class CustomerReport(BaseModel):
    orders: list[OrderStatus]
    answer: str


@contextmanager
def connect() -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE TABLE orders (number, customer, status)")
        db.executemany("INSERT INTO orders VALUES (?, ?, ?)", ORDERS)
        yield db


@tool(read_only=True)
def orders_of(customer_id: str, db: sqlite3.Connection = resource(connect)) -> list[str]:
    """List the numbers of a customer's orders."""
    numbers = [number for (number,) in db.execute("SELECT number FROM orders WHERE customer = ?", [customer_id])]
    if not numbers:
        raise NotFound(f"customer {customer_id!r} has no orders")
    return numbers


@tool(read_only=True)
def order_status(number: str, db: sqlite3.Connection = resource(connect)) -> OrderStatus:
    """Look up one order."""
    row = db.execute("SELECT status FROM orders WHERE number = ?", [number]).fetchone()
    if row is None:
        raise NotFound(f"there is no order {number!r}")
    return OrderStatus(number=number, status=row[0])


@doer(read_only=True)
async def customer_report(ctx: DoerContext, ask: CustomerQuestion) -> CustomerReport:
    """Look up every order of one customer and answer a question over them."""
    numbers = await ctx.submit(orders_of, ask.customer_id)
    orders = await ctx.gather(ctx.submit(order_status, number) for number in numbers)
    answer = await ctx.submit(quick_question, ask.question, context=str(orders), grade=Grade.SMALL)
    return CustomerReport(orders=orders, answer=answer)


if __name__ == "__main__":
    model = Model("gpt-4.1-mini") if os.environ.get("OPENAI_API_KEY") else ScriptedModel(["A-1002 is at customs."])
    report = customer_report.with_model(model).run(CustomerQuestion(customer_id="ana", question="Is any order stuck?"))
    for order in report.orders:
        print(f"{order.number}: {order.status}")
    print(report.answer)
