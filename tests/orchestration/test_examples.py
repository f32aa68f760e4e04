import runpy
from datetime import timedelta

import pytest

from celery_ensemble import NotFound
from celery_ensemble.testing import fleet
from examples import refund_agent
from examples.customer_report import CustomerQuestion, customer_report
from tests.support.workers import ROOT


def test_the_customer_report_prints_every_order_and_the_answer(capsys):
    runpy.run_path(str(ROOT / "examples/customer_report.py"), run_name="__main__")
    assert capsys.readouterr().out.splitlines() == [
        "A-1001: delivered",
        "A-1002: held at customs",
        "A-1003: shipped",
        "A-1002 is at customs.",
    ]


def test_the_customer_report_passes_on_a_lookup_that_fails():
    with pytest.raises(NotFound, match="'zoe' has no orders"):
        customer_report.run(CustomerQuestion(customer_id="zoe", question="Any?"))


def test_a_refund_approved_on_the_third_day_is_paid_once(capsys):
    names = runpy.run_path(str(ROOT / "examples/refund_agent.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert printed.startswith("WAITING, for a review: Approve this refund?")
    assert printed.endswith("Refunded 240.00 for A-1002.\n")
    assert list(names["payments"].values()) == [("A-1002", 240)]


def test_a_refund_that_nobody_approves_in_three_days_is_not_paid():
    with fleet(refund_agent.support, model=refund_agent.scripted_model()) as test:
        job = test.client.submit("support", input="Order A-1002 arrived broken")
        test.drain()
        test.advance(timedelta(days=3))
        assert "the review of 'refund' timed out" in job.result(30).raw
    assert refund_agent.payments == {}
