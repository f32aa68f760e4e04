"""A user's canvas as a job: what it gains, and what of Celery's it keeps."""

import asyncio
import time
from datetime import UTC, datetime, timedelta

import pytest
from celery import chain, chord, group, signals

from celery_ensemble import (
    AsyncClient,
    Client,
    DefinitionError,
    InvalidRequest,
    JobCancelled,
    JobState,
    Priority,
    RequestConflict,
    Task,
    TaskExecutionError,
    run,
)
from celery_ensemble.flower_tab.run import Detail, Run
from tests.apps.dropin import pair
from tests.differential.apps.canvases import labelled
from tests.differential.sides import Side
from tests.support.keys import leaked_keys
from tests.support.servers import wait_until
from tests.workers.sites import PATIENCE, tail


@pytest.fixture(scope="module")
def shared_site():
    with Side("canvases", attached=True) as site:
        site.app = site.producer()
        site.worker("-P", "prefork", "-c", "3")
        yield site


@pytest.fixture
def site(shared_site):
    shared_site.wipe()
    yield shared_site
    print(tail(shared_site.workers[0]))


@pytest.fixture
def s(site):
    return lambda name, *args, **kwargs: site.app.tasks[name].s(*args, **kwargs)


def result(site, canvas, **options):
    return site.client.submit(canvas, **options).result(PATIENCE).parsed


def failure(site, canvas, kind=TaskExecutionError):
    with pytest.raises(kind) as raised:
        result(site, canvas)
    return raised.value


def leaves(job):
    return [(leaf.name, leaf.step, leaf.state) for leaf in job.record().children]


def test_each_signature_is_one_leaf_of_the_record(site, s):
    job = site.client.submit(chord([s("add", 1, 2), s("add", 3, 4)], s("total")) | s("double"))

    assert (job.result(PATIENCE).parsed, job.record().kind, job.record().name) == (20, "canvas", "add to double")
    done = JobState.COMPLETED
    assert leaves(job) == [("add", 1, done), ("add", 1, done), ("total", 2, done), ("double", 3, done)]
    site.settle()
    assert leaked_keys(site.redis) == []


def test_maps_chunks_and_empty_groups_give_what_celery_gives(site, s):
    double, add = site.app.tasks["double"], site.app.tasks["add"]
    assert result(site, double.map(range(3)) | s("total")) == 6
    assert result(site, add.starmap(zip([1, 2], [3, 4], strict=True))) == [4, 6]
    assert result(site, add.chunks(((n, n) for n in range(3)), 2)) == [[0, 2], [4]]
    assert result(site, chord([], s("echo"))) == []
    assert result(site, group([])) == []
    assert result(site, s("echo"), input="text") == "text"


def test_signatures_with_one_task_id_are_one_leaf(site, s):
    a, b = s("act", "a").set(task_id="shared-a"), s("act", "b")

    assert result(site, group(a | s("echo"), chord([a, b], s("echo")))) == ["a", ["a", "b"]]
    assert site.notes.count("a") == 1
    assert site.app.AsyncResult("shared-a").get(PATIENCE) == "a"


def test_a_request_id_makes_it_idempotent_whatever_ids_were_generated(site, s):
    def frozen(number):
        canvas = chord([s("act", number), s("act", 2)], s("total"))
        canvas.freeze()
        return canvas

    assert [result(site, frozen(1), request_id="once") for _ in range(2)] == [3, 3]
    assert sorted(site.notes) == ["1", "2", "sum"]
    with pytest.raises(RequestConflict):
        site.client.submit(frozen(5), request_id="once")


def test_a_retry_runs_only_what_failed(site, s):
    body = s("echo").on_error(s("on_error"))
    job = site.client.submit(chord([s("act", "sound"), s("fails_once", label="shaky")], body))
    with pytest.raises(TaskExecutionError, match="task 'fails_once' failed: ValueError: shaky"):
        job.result(PATIENCE)

    assert job.retry()
    assert job.result(PATIENCE).parsed == ["sound", ["shaky"]]
    assert sorted(site.notes) == ["echo ['sound', ['shaky']]", "errback ChordError", "shaky", "shaky", "sound"]


def test_a_cancellation_or_a_deadline_stops_what_has_not_begun(site, s):
    job = site.client.submit(s("act", "first", gate="go") | s("echo"))
    site.noted("first")
    assert job.cancel()
    site.open("go")
    late = site.client.submit(s("echo", "late").set(countdown=600), deadline=0.2)

    for each in (job, late):
        with pytest.raises(JobCancelled):
            each.result(PATIENCE)
    site.settle()
    assert site.notes == ["first"]


def test_a_tasks_own_retry_is_another_attempt_of_its_leaf(site, s):
    job = site.client.submit(s("add", 1, 1) | s("count_down") | s("double"))

    assert job.result(PATIENCE).parsed == 4
    assert site.notes == ["count 2 in try 0", "count 1 in try 1", "count 0 in try 2"]
    assert [leaf.attempts for leaf in job.record().children] == [1, 3, 1]
    assert result(site, s("move")) == "side"
    assert failure(site, s("again", 9)).error.type == "KeyError"


def test_a_replacement_runs_beneath_its_leaf_and_a_retry_goes_on_within_it(site, s):
    assert result(site, chord([s("spread", 3), s("add", 1, 1)], s("echo"))) == [[0, 2, 4], 2]
    site.wipe()
    replaced = s("become", s("act", "kept") | s("fails_once", label="inner")).on_error(s("on_error"))
    job = site.client.submit(replaced | s("echo"))
    with pytest.raises(TaskExecutionError, match="'fails_once' failed"):
        job.result(PATIENCE)
    job.retry()

    assert job.result(PATIENCE).parsed == ["inner", "kept"]
    assert site.notes == ["become", "kept", "inner", "errback ValueError", "inner", "echo ['inner', 'kept']"]


def test_an_errback_that_takes_an_id_is_sent_as_in_celery(site, s):
    job = site.client.submit(s("act", "x", then="fail").on_error(s("on_error_later")))

    site.noted(f"errback for {job.id}~1")
    assert repr(site.app.AsyncResult(f"{job.id}~1").result) == "ValueError('x')"


def test_a_task_is_acknowledged_late_whatever_it_says(site, s):
    job = site.client.submit(s("early", "doomed", gate="go") | s("echo"))
    site.noted("doomed")
    site.workers[0].kill()
    site.workers.clear()
    site.open("go")
    site.worker("-P", "prefork", "-c", "3")

    assert job.result(PATIENCE).parsed == "doomed"


def test_time_limits_and_rate_limits_hold(site, s):
    assert result(site, s("patient").set(soft_time_limit=0.1)) == "interrupted"
    stuck = s("act", "stuck", gate="never").set(time_limit=0.2).on_error(s("on_error"))
    assert failure(site, stuck).error.type == "TimeLimitExceeded"
    assert site.notes == ["stuck", "errback TimeLimitExceeded"]
    began = time.monotonic()
    result(site, group(s("limited", number) for number in range(4)))
    assert time.monotonic() - began > 0.35


def test_a_countdown_counts_from_the_end_of_the_task_before(site, s):
    first, second = result(site, group(s("describe"), s("act", 0, seconds=0.2) | s("describe").set(countdown=0.2)))
    assert second["at"] - first["at"] > 0.3
    expired = s("echo", "never").set(expires=datetime.now(UTC) - timedelta(seconds=1))
    assert failure(site, expired).error.type == "Expired"
    assert failure(site, s("echo", "never").set(countdown=0.2, expires=0.1)).error.type == "Expired"
    assert "echo never" not in site.notes


def test_a_task_goes_to_the_queue_of_its_route_with_its_own_priority_or_the_requests(site, s):
    assert result(site, s("routed", 1) | s("describe").set(queue="side"))["delivery_info"]["routing_key"] == "side"
    assert result(site, group(s("level"), s("level").set(priority=3)), priority=Priority.LOW) == [9, 3]


def test_values_keep_the_types_that_celerys_json_keeps(site, s):
    assert result(site, s("new_year") | s("year_of")) == 2027
    assert result(site, s("new_year")) == "2027-01-01T00:00:00"
    assert "the result of 'unstorable' is not JSON" in str(failure(site, s("unstorable")))


def test_a_task_that_raises_ignore_ends_the_canvas(site, s):
    assert failure(site, s("ignore") | s("echo")).error.type == "Ignored"


def test_a_task_that_rejects_its_message_runs_again_or_fails_as_it_asks(site, s):
    assert result(site, s("reject", True)) == "taken"
    site.wipe()
    assert failure(site, s("reject", False).on_error(s("on_error"))).error.type == "Reject"
    assert site.notes == ["errback Reject"]


def test_a_canvas_that_takes_several_scripts_to_launch_keeps_its_order(site, s):
    assert result(site, chord((s("double", number) for number in range(150)), s("echo"))) == [*range(0, 300, 2)]


def test_flower_draws_its_graph(site, s):
    job = site.client.submit(s("add", 1, 1) | group(s("double"), s("echo")) | s("total"))
    job.result(PATIENCE)

    shown = Run(site.broker, job.id)
    boxes = Detail(site.broker, shown, shown.children).graph.boxes
    follows = {box.label: sorted(source.label for source in box.sources) for box in boxes}
    assert follows == {"add": [], "double": ["add"], "echo": ["add"], "total": ["double", "echo"]}


def test_a_task_can_ask_for_its_job(site, s):
    assert result(site, s("which_job"), request_id="mine", tenant="acme") == ["mine", "acme"]


def test_every_leaf_and_errback_has_the_jobs_tenant_in_the_apps_header(site, s):
    replaced = s("become", s("account_of", label="replacement"))
    header = [s("account_of", label="member").set(link=s("account_of", label="callback")), replaced]
    result(site, chord(header, s("account_of", label="body")), tenant="acme")
    assert sorted(site.notes) == [
        "become",
        *(f"{each} for acme" for each in ("body", "callback", "member", "replacement")),
    ]

    errback = s("account_of_error")
    failures = [
        s("account_of", label="fails", fails=True).on_error(errback),
        s("act", "stuck", gate="never").set(time_limit=0.2).on_error(errback),
        chord([s("act", "member", then="fail"), s("double", 1)], s("total").on_error(errback)),
    ]
    for number, canvas in enumerate(failures):
        site.client.submit(canvas, tenant=f"t{number}")
    site.noted("errback for t0", "errback for t1", *(f"what the errback sent for t{number}" for number in range(3)))


def test_a_task_that_names_a_tenant_passes_it_on_and_waits_in_its_line(site, s):
    site.client.pause(tenant="paused")
    named = s("which_job").set(headers={"account": "paused"}) | s("header", key="account")
    job = site.client.submit(group(s("header", key="account"), named), tenant="acme")
    wait_until(lambda: leaves(job)[:1] == [("header", 1, JobState.COMPLETED)], PATIENCE)
    assert {each.name: each.waiting for each in site.client.tenants()}["paused"] == 1
    site.client.resume(tenant="paused")

    assert job.result(PATIENCE).parsed == ["acme", "paused"]


def test_a_job_has_the_tenant_that_its_tasks_or_a_receiver_of_the_publishing_signal_name(site, s):
    def tenant_of(canvas, **options):
        job = site.client.submit(canvas, **options)
        return job.result(PATIENCE).parsed, site.broker.get(job.id).job.call.tenant

    def name_tenant(headers, **_):
        headers["account"] = 7

    account = s("header", key="account")
    assert tenant_of(s("double", 1).set(headers={"account": "acme"}) | account) == ("acme", "acme")
    assert tenant_of(group(account.clone().set(headers={"account": "acme"}), account)) == (["acme", None], None)
    signals.before_task_publish.connect(name_tenant)
    try:
        assert tenant_of(account) == (7, "7")
        assert tenant_of(account, tenant="acme") == ("acme", "acme")
    finally:
        signals.before_task_publish.disconnect(name_tenant)


def test_an_ensembles_signature_keeps_its_tenant_and_adds_its_tags(site, s):
    canvas = group(labelled.signature(tenant="own", tags={"b": "2"}), labelled.signature())

    assert result(site, canvas, tenant="acme", tags={"a": "1"}) == ["own [('a', '1'), ('b', '2')]", "acme [('a', '1')]"]


def test_every_leaf_is_in_the_trace_of_the_request(site, s):
    trace_id, seen = "0af7651916cd43dd8448eb211c80319c", s("header", key="traceparent")
    canvas = group(seen, s("double", 1) | seen, chord([s("double", 1)], seen), s("become", seen))

    parents = result(site, canvas, trace_context={"traceparent": f"00-{trace_id}-b7ad6b7169203331-01"})
    assert [each.split("-")[1] for each in parents] == [trace_id] * 4


def test_an_ensemble_is_a_leaf_like_any_other(site, s):
    assert result(site, s("act", "x") | pair.signature() | s("echo")) == "a of x + b of x"


def test_an_ensembles_leaf_refuses_keywords_that_it_would_drop(site):
    job = site.client.submit(pair.signature().clone(kwargs={"doc": "d-17"}))
    assert "pair.run was sent doc" in job.response(PATIENCE).error


def test_a_doer_and_a_task_submit_canvases(site):
    assert site.client.submit("uses", "doubles", {"numbers": [1, 2]}).result(PATIENCE).parsed == 12
    assert site.client.submit("uses", input={"n": 4}).result(PATIENCE).parsed == ["handled", 8]
    assert "beneath a read-only doer" in site.client.submit("uses", "only-reads", {}).response(PATIENCE).error


def test_an_async_client_submits_one(site, s):
    async def submit():
        async with AsyncClient(site.url) as client:
            return await (await client.submit(s("add", 1, 1))).result(PATIENCE)

    assert asyncio.run(submit()).parsed == 2


def test_a_task_that_no_worker_knows_shows_in_the_status(site, s):
    job = site.client.submit(s("add", 1, 1) | site.app.signature("misspelt"))

    wait_until(lambda: job.status().waiting_for == "a worker that has the task 'misspelt'", PATIENCE)
    job.cancel()


def test_what_cannot_be_honoured_is_refused_and_named(site, s):
    twice, endless, large = s("echo").set(task_id="twice"), s("echo"), "x" * 2**20
    endless.link(endless)
    refusals = {
        "an argument of 'echo' is not JSON": s("add", 1, 1) | s("echo", object()),
        "'echo' has the option serializer='pickle'": group(s("echo", 1), s("echo", 2)).set(serializer="pickle"),
        "'echo' has the option routing_key='news.1'": s("echo").set(routing_key="news.1"),
        "'echo' has the option countdown='soon'. Give a number": s("echo").set(countdown="soon"),
        "'echo' has the option eta='noon'. Give a datetime": s("echo").set(eta="noon"),
        "'echo' has the option priority=nan. Give a number": s("echo").set(priority=float("nan")),
        "'echo' has the option time_limit=-1. Give a number of seconds": s("echo").set(time_limit=-1),
        "'echo' has the option queue=5. Give text": s("echo").set(queue=5),
        "'echo' has the option link_error=.'mail'.. Give signatures": s("echo").set(link_error="mail"),
        "the tenant is 'xxx": s("echo").set(headers={"account": "x" * 201}),
        "nested too deep, or links to itself": endless,
        "the arguments of the canvas's tasks come to over": group(s("echo", large) for _ in range(1000)),
        "'echo' is routed through an exchange": s("echo").set(queue="everyone"),
        "'echo' would wait for itself": chain(twice, s("double"), twice),
        "a chord with no body": chord([s("echo")]),
        "the canvas holds 7": group([s("echo"), 7]),
    }
    for message, canvas in refusals.items():
        with pytest.raises(InvalidRequest, match=message):
            site.client.submit(canvas, request_id="refused")
    with pytest.raises(InvalidRequest, match="Only an ensemble has shares"):
        site.client.submit(s("echo"), "share")
    assert site.broker.find("refused") is None


def test_neither_a_gateway_nor_a_run_in_memory_takes_a_canvas(site, s):
    with (
        Client(f"http://127.0.0.1:{site.server.port}") as client,
        pytest.raises(InvalidRequest, match="only ensembles"),
    ):
        client.submit(s("echo", 1))
    with pytest.raises(TaskExecutionError, match=f"{DefinitionError.__name__}: .* needs attached Celery workers"):
        run(Task("Echo", handler=s("echo")))


def test_a_task_that_was_given_an_id_fails_in_the_backend_when_it_is_skipped(site, s):
    job = site.client.submit(s("fails_once", label="first") | s("echo").set(task_id="second"))
    assert job.response(PATIENCE).status == "FAILED"
    assert site.app.AsyncResult("second").state == "FAILURE"
    job.retry()
    job.result(PATIENCE)
    assert site.app.backend.get_task_meta("second", cache=False)["status"] == "SUCCESS"


def test_what_is_nearly_a_canvas_is_refused_with_the_remedy(site, s):
    with pytest.raises(InvalidRequest, match="task id 'z' to two different calls"):
        site.client.submit(group(s("add", 1, 1).set(task_id="z"), s("add", 5, 5).set(task_id="z")))
    for wrong in (site.app.tasks["add"], [s("add", 1, 1)]):
        with pytest.raises(DefinitionError, match="Give a signature"):
            site.client.submit(wrong)
    with pytest.raises(InvalidRequest, match="looks like a timestamp"):
        site.client.submit(s("add", 1, 1), start_at=time.time() + 5)
