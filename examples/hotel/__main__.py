"""Places the orders in orders.csv as they come due, and tells what becomes of them."""

import argparse
import csv
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

from rich.console import Console
from rich.text import Text

from celery_ensemble import EnsembleError, Priority, WorkRequest

from .desks import AGING_SECONDS, FleetDesk, LocalDesk, Ticket, in_process, on_workers
from .ensembles import model

COLOURS = {Priority.CRITICAL: "bold red", Priority.HIGH: "yellow", Priority.NORMAL: "", Priority.LOW: "cyan"}
console = Console(soft_wrap=True, highlight=False, markup=False, emoji=False)


def read_orders() -> list[tuple[float, Ticket]]:
    orders = []
    with Path(__file__).with_name("orders.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            second, priority = float(row.pop("second")), Priority[row.pop("priority")]
            orders.append((second, Ticket(WorkRequest(input=row, priority=priority))))
    return orders


def label(ticket: Ticket) -> Text:
    return Text(f"{ticket.request.input['room']} {ticket.request.priority.name}", COLOURS[ticket.request.priority])


def why_next(ticket: Ticket, tickets: list[Ticket]) -> str:
    """Compares an order with those that were waiting when it was taken."""
    taken, priority = ticket.started, ticket.request.priority
    waiting = [each for each in tickets if each.queued and each.queued < taken < (each.started or float("inf"))]
    # A smaller value is a higher priority.
    higher = sum(each.request.priority < priority for each in waiting)
    earlier = sum(each.queued < ticket.queued for each in waiting)
    waited = f"waited {taken - ticket.queued:.1f} s"
    if higher:
        return f"{waited} and was promoted: it goes ahead of {higher} with a higher priority"
    return f"{waited}, and goes ahead of {earlier} that came earlier" if earlier else waited


def play(desk: FleetDesk | LocalDesk) -> list[Ticket]:
    orders, tickets, opened = read_orders(), [], time.monotonic()
    started, ended, shown = set(), set(), set()

    def say(what: str, *parts: str | Text) -> None:
        console.print(Text(f"{time.monotonic() - opened:4.1f} s", "dim"), f"{what:8}", *parts)

    while orders or len(ended) < len(tickets):
        while orders and orders[0][0] <= time.monotonic() - opened:
            tickets.append(ticket := orders.pop(0)[1])
            desk.place(ticket)
            say("ordered", label(ticket), ticket.request.input["dish"])
        unfinished = [(number, ticket) for number, ticket in enumerate(tickets) if number not in ended]
        for _, ticket in unfinished:
            desk.update(ticket)
        for number, ticket in sorted(unfinished, key=lambda pair: pair[1].started or 0):
            if ticket.started and number not in started:
                started.add(number)
                say("started", label(ticket), why_next(ticket, tickets))
            if ticket.note is not None or ticket.error is not None:
                ended.add(number)
                say("failed" if ticket.error else "served", label(ticket), ticket.error or f'"{ticket.note}"')
        queue = sorted((each for each in tickets if each.position is not None), key=lambda each: each.position)
        if (waiting := {each.request.request_id for each in queue}) != shown:
            shown = waiting
            say("queue", Text(" < ").join(map(label, queue)) or "empty")
        time.sleep(0.1)
    return tickets


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.hotel", description=__doc__)
    parser.add_argument("--in-process", action="store_true", help="use neither Redis nor worker processes")
    local = parser.parse_args().in_process
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))  # So that the workers are stopped.
    console.print(f"A hotel with one cook. A waiting order rises one level every {AGING_SECONDS} s, as far as HIGH.")
    console.print(f"{model.name} writes the notes." if model else "Set OPENAI_API_KEY, and a model writes the notes.")
    with tempfile.TemporaryDirectory(prefix="hotel-") as folder:
        os.environ["HOTEL_DATABASE"] = str(Path(folder, "hotel.sqlite3"))
        with in_process() if local else on_workers(Path(folder)) as desk:
            console.print()
            tickets = play(desk)
    served = sorted((each for each in tickets if each.error is None), key=lambda each: each.started)
    console.print(f"\nServed {len(served)} of {len(tickets)}, in this order:", Text(", ").join(map(label, served)))


if __name__ == "__main__":
    try:
        main()
    except EnsembleError as error:
        sys.exit(f"{error}\nSet CELERY_BROKER_URL to a Redis, add --in-process, or run ./dev demo.")
    except KeyboardInterrupt:
        sys.exit(130)
