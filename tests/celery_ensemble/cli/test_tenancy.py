"""`tenants`, `usage`, `limits`, `pause` and `resume`."""

from celery_ensemble import Client, Ensemble, RateLimit, doer, job_info
from tests.support.servers import wait_until


@doer(limits=[RateLimit(concurrent=1, key="till:{till}")])
async def serve(ctx, till: str) -> None:
    await ctx.receive("paid")
    job_info().charge(input_tokens=1200, cost=0.5)


def test_a_pause_is_shown_wherever_an_operator_would_look_until_it_is_resumed(ensemble):
    ensemble("submit", "desk", "--id", "doc", "--tenant", "acme", "--tag", "doc=d-17")
    ensemble("pause", "--queue", "desk", "--tenant", "acme")

    assert [(row["name"], row["waiting"], row["paused"]) for row in ensemble.json("tenants")] == [("acme", 1, True)]
    assert "the tenant 'acme' is paused" in ensemble("status", "doc").stdout
    assert "acme" in ensemble("queues").output
    assert [row["tenant"] for row in ensemble.json("waiting", "desk")] == ["acme"]

    assert "no pause of just that kind" in ensemble("resume", "--tenant", "acme").output
    assert "is resumed" in ensemble("resume", "--queue", "desk", "--tenant", "acme").output
    assert "paused" not in ensemble("status", "doc").stdout


def test_a_script_is_told_whether_a_pause_changed_anything(ensemble):
    replies = [ensemble.json(command, "--queue", "desk") for command in ("pause", "pause", "resume", "resume")]
    assert [reply["changed"] for reply in replies] == [True, False, True, False]


def test_a_pause_of_nothing_is_refused(ensemble):
    assert "neither a queue nor a tenant" in ensemble("pause", code=2).stderr


def test_a_budget_is_set_shown_and_removed(ensemble):
    shown = ensemble("tenants", "acme", "--budget-cost", 500, "--budget-tokens", 2000, "--per", "month").stdout
    assert "2,000 tokens and a cost of 500 a month" in shown
    assert ensemble.json("tenants")[0]["budget"] == {"tokens": 2000, "cost": 500, "per": "month"}
    for flags in (["--budget-cost", 5], ["--per", "day"], ["--no-budget", "--budget-cost", 5, "--per", "day"]):
        assert "Give --per with" in ensemble("tenants", "acme", *flags, code=2).stderr
    assert "above zero" in ensemble("tenants", "acme", "--budget-cost", "nan", "--per", "day", code=2).stderr
    assert ensemble.json("tenants", "acme", "--no-budget") == []


def test_limits_are_listed_by_key_and_usage_by_day(ensemble):
    with Ensemble("tills", shares={"serve": serve}).start(broker_url=ensemble.url), Client(ensemble.url) as client:
        tills = {"first": "b", "second": "b", "other": "a"}
        jobs = [client.submit("tills", "serve", till, request_id=name, tenant="acme") for name, till in tills.items()]

        def listed():
            return [(row["key"], row["waiting"], row["holders"]) for row in ensemble.json("limits")]

        wait_until(lambda: listed() == [("till:b", 1, ["first"]), ("till:a", 0, ["other"])])
        assert ensemble("limits", "till:b").stdout.splitlines()[1].split() == [
            *("till:b", "1", "at", "once", "1", "1", "-", "first")
        ]
        for job in jobs:
            job.send("paid")
            job.result(30)
    assert "No limit is in use" in ensemble("limits").stderr

    (row,) = ensemble.json("usage", "--tenant", "acme")
    shown = ensemble("usage", "--since", row["day"], "--until", row["day"]).stdout
    assert shown.splitlines()[1].split() == [row["day"], "acme", "-", "0", "3,600", "0", "1.5000"]
    assert "Nothing was used" in ensemble("usage", "--tenant", "globex").stderr
