"""`jobs`, `retry` and `cancel` with filters."""

import pytest
from click.testing import CliRunner

from celery_ensemble import Client, WorkRequest
from celery_ensemble.cli import main
from celery_ensemble.cli.meter import Meter
from tests.apps import cli_desk


@pytest.fixture
def client(ensemble):
    with Client(ensemble.url) as made:
        yield made


def answering(ensemble, answer, *args):
    return CliRunner().invoke(main, [*args, "--broker", ensemble.url], input=answer, catch_exceptions=False)


def test_an_outage_of_more_than_a_page_is_found_and_retried(ensemble, served, client):
    cli_desk.broken.add("Bo")
    requests = [WorkRequest(input={"name": "Bo"}, tenant="acme", tags={"n": str(number)}) for number in range(60)]
    jobs = client.submit_many("desk", [*requests, WorkRequest(input={"name": "Ana"})])
    assert [job.response(60).status for job in jobs].count("FAILED") == 60

    (row,) = ensemble.json("jobs", "--tenant", "acme", "--tag", "n=7", "--error", "ValueError", "--since", "1h")
    assert (row["id"], row["tags"], row["failed_task"]) == (jobs[7].id, {"n": "7"}, "greet")
    listed = ensemble("jobs", "--error", "ValueError")
    assert ("acme" in listed.stdout, listed.stderr) == (True, "60 match. For more, add --offset 50.\n")
    assert ensemble.json("jobs", "--until", "2020-01-01T00:00Z") == []

    cli_desk.broken.clear()
    refused = answering(ensemble, "n\n", "retry", "--ensemble", "desk")
    assert (refused.exit_code, "Found 60 jobs to retry: 60 FAILED." in refused.stderr) == (1, True)
    assert client.jobs(state="FAILED").count() == 60
    assert answering(ensemble, "y\n", "retry", "--error", "ValueError").stdout.endswith("Retried 60 jobs\n")
    assert {job.result(60).raw for job in jobs[:60]} == {"Hello, Bo"}
    assert ensemble.json("retry", "--tenant", "acme") == {"matched": 0, "changed": 0, "skipped": 0}


def test_a_cancellation_that_is_interrupted_is_finished_by_the_same_command(ensemble, client, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    client.submit_many("desk", [WorkRequest(tenant="acme") for _ in range(120)])
    bystander = client.submit("desk")
    with monkeypatch.context() as patch:
        patch.setattr(Meter, "update", interrupt)
        assert "100 of 120" in ensemble("cancel", "--tenant", "acme", "--yes", code=130).stderr
    assert ensemble.json("cancel", "--tenant", "acme", "--yes") == {"matched": 20, "changed": 20, "skipped": 0}
    assert bystander.status().state == "QUEUED"


def test_a_listing_may_be_longer_than_one_page_of_a_search(ensemble, client):
    client.submit_many("desk", [WorkRequest() for _ in range(1030)])
    assert len({job["id"] for job in ensemble.json("jobs", "--limit", 1020, "--offset", 5)}) == 1020


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        (["cancel", "--yes"], "either a JOB or some filters"),
        (["retry", "order", "--state", "failed"], "either a JOB or some filters"),
        (["cancel", "--tenant", "", "--yes"], "the tenant is ''"),
        (["cancel", "--ensemble", "", "--yes"], "the ensemble is ''"),
        (["jobs", "--since", "2027-01-01"], "give 2027-01-01T00:00Z"),
        (["jobs", "--since", "1798592000"], "looks like a timestamp"),
        (["retry", "--state", "failed", "--state", "cancelled"], "--state is given twice"),
        (["jobs", "--tag", "a=1", "--tag", "a=2"], "two values"),
    ],
)
def test_filters_that_could_be_misread_are_refused(ensemble, args, complaint):
    assert complaint in ensemble(*args, code=2).stderr
