"""Chromium drives the pages of queues, jobs and dead letters."""

import json
import re
from urllib.parse import quote, urlencode

import pytest
from playwright.sync_api import expect

from celery_ensemble import Priority, WorkRequest, create_app
from celery_ensemble.flower_tab.wording import SECTIONS
from tests.support.browser import MARKUP, button, claim, open_job, review_of, shows_as_text
from tests.support.servers import wait_until


def test_an_operator_finds_a_waiting_run_and_approves_its_review(page, client):
    job = client.submit("room-service", input="Club sandwich")
    wait_until(lambda: client.reviews(job_id=job.id))

    page.goto("/")
    page.get_by_role("link", name="Ensembles").click()
    expect(page.get_by_label("Rate limits")).to_contain_text("500 requests per 1 min, 8 at once")
    expect(page.get_by_label("Rate limits")).to_contain_text("<b class=injected>provider</b>")
    expect(page.get_by_label("Queue kitchen")).to_contain_text("1 worker, 4 slots")
    page.get_by_role("link", name="room-service").click()
    page.get_by_role("link", name=job.id).click()

    expect(page.locator("#waiting")).to_have_text("Waiting for a review: Send this to the guest?")
    expect(page.locator(".box")).to_have_count(6)
    expect(page.locator(".edge")).to_have_count(6)
    expect(page.locator(".box", has_text="send")).to_contain_text("not begun")
    expect(page.locator("#timeline tr", has_text="kitchen.prepare-meal")).to_contain_text("delegation")
    expect(page.locator("#timeline tr", has_text="cook").locator("path.parked")).to_have_count(1)
    usage = job.record().usage
    expect(page.locator(".metric-card", has_text="Tokens")).to_contain_text(f"{usage.total_tokens:,}")
    expect(page.locator(".metric-card", has_text="Cost")).to_contain_text(f"{usage.cost:.4f}")

    button(page, "Approve").click()
    expect(page.get_by_role("status")).to_have_text("The review was approved.")
    page.get_by_role("link", name="Go to its job").click()
    page.mouse.move(0, 0)
    expect(page.get_by_label("Output")).to_contain_text(job.result(30).raw)


def test_markup_in_ids_prompts_outputs_and_errors_shows_as_text(page, client):
    job = client.submit("notice", input=f"</textarea></pre>{MARKUP}", request_id=f"a/../b?c#{MARKUP}")
    failed = client.submit("archive", "complain", MARKUP)
    review = review_of(page, client, job)
    shows_as_text(review.locator("pre"))
    expect(review.locator("h2")).to_contain_text('<img src="x"')
    review.get_by_role("link").click()
    shows_as_text(page.locator(".job-header"))
    button(page, "Approve").click()
    job.result(30)
    open_job(page, job.id)
    shows_as_text(page.get_by_label("Output"))

    failed.response(30)
    open_job(page, failed.id)
    shows_as_text(page.locator("#error"))
    shows_as_text(page.locator("#timeline"))
    for path in ("jobs", f"jobs?ensemble={quote(MARKUP)}", f"job?id={quote(MARKUP)}"):
        page.goto(f"/ensembles/{path}")
        shows_as_text(page.locator("#ensembles"))


def test_a_failed_run_leads_to_its_cause_and_can_be_retried(page, client, tmp_path):
    job = client.submit("archive", input=str(tmp_path / "ledger"))
    job.response(30)
    open_job(page, job.id)
    page.locator("#error").get_by_role("link", name="read_file").click()
    expect(page.get_by_label("Input")).to_contain_text(str(tmp_path / "ledger"))
    page.get_by_text("Traceback", exact=True).click()
    expect(page.locator("#error pre")).to_contain_text("FileNotFoundError")

    (tmp_path / "ledger").write_text("found")
    page.get_by_label("Jobs above").get_by_role("link").click()
    button(page, "Retry").click()
    expect(page.get_by_role("status")).to_contain_text("was retried")
    assert job.result(30).raw == "found"
    page.mouse.move(0, 0)
    expect(page.locator("h1 .state")).to_have_text("COMPLETED")
    expect(page.locator("#error")).to_have_count(0)


def test_a_task_shows_its_runs_input_and_what_earlier_tasks_gave_it(page, client):
    job = client.submit("room-service", input="Soup")
    wait_until(lambda: client.reviews(job_id=job.id))
    open_job(page, job.id)
    page.locator("#timeline").get_by_role("link", name="price-order").click()
    expect(page.get_by_label("Input")).to_contain_text("Soup")
    expect(page.get_by_label("From look-up-guest")).to_contain_text("Room 205")


def test_an_id_that_was_pasted_with_spaces_is_found_and_so_is_one_that_has_them(page, client):
    for job_id in ("pasted", "spaced "):
        client.submit("spa", request_id=job_id)
    for typed, found in ((" pasted ", "pasted"), ("spaced ", "spaced ")):
        page.goto("/ensembles/jobs")
        page.get_by_label("Job id").fill(typed)
        page.keyboard.press("Enter")
        assert page.locator(".job-header code").text_content() == found


def test_a_job_with_no_worker_says_so_and_can_be_cancelled(page, client):
    job = client.submit("spa", input="Massage")
    open_job(page, job.id)
    expect(page.locator("#waiting")).to_contain_text("no worker serves the queue 'spa'")
    button(page, "Cancel").click()
    expect(page.locator("h1 .state")).to_have_text("CANCELLED")
    assert job.status().state == "CANCELLED"


def test_a_queue_shows_each_level_and_keeps_itself_up_to_date(page, client):
    for priority in (Priority.HIGH, Priority.LOW, Priority.LOW):
        client.submit("laundry", priority=priority)
    page.goto("/ensembles")
    queue = page.get_by_label("Queue laundry")
    depths = queue.locator("tbody td:first-of-type")
    expect(depths).to_have_text(["0", "1", "0", "2"])
    expect(queue).to_contain_text("No worker")
    expect(queue.locator("svg path.level-3")).to_have_count(1)
    client.submit("laundry", priority=Priority.CRITICAL)
    expect(depths).to_have_text(["1", "1", "0", "2"])


def test_jobs_are_filtered_and_paged(page, client):
    jobs = client.submit_many("garage", [WorkRequest() for _ in range(60)])
    jobs[7].cancel()
    page.goto("/ensembles/jobs")
    page.get_by_role("combobox").select_option("garage")
    expect(page.get_by_label("Pages")).to_contain_text("of 60")
    page.get_by_role("link", name="Queued 59").click()
    expect(page.get_by_label("Pages")).to_contain_text("of 59")
    seen = page.locator("tbody a").all_inner_texts()
    page.get_by_role("link", name="Next").click()
    expect(page.locator("tbody a")).to_have_count(9)
    assert {*seen, *page.locator("tbody a").all_inner_texts()} == {job.id for job in jobs} - {jobs[7].id}
    page.get_by_role("link", name="Cancelled 1").click()
    expect(page.locator("tbody a")).to_have_text([jobs[7].id])


def test_dead_letters_are_replayed_or_discarded(page, client, broker, redis):
    job = client.submit("cellar")
    broker.bury(*claim(broker, "cellar"), "it killed its worker 5 times")
    with create_app(broker_url=redis.url) as app:
        for name in ("wanted", MARKUP):
            app.send_task(name, [name], queue="attic", task_id=f"id-of-{name}", ignore_result=True)
            broker.bury(*claim(broker, "attic"), "it killed its worker 5 times")

    page.goto("/ensembles/dead")
    expect(page.locator("tr", has_text="id-of-wanted")).to_contain_text("['wanted']")
    shows_as_text(page.get_by_role("table"))
    for left, (text, action) in zip(
        (2, 1, 0), ((MARKUP, "Discard"), ("wanted", "Replay"), (job.id, "Replay")), strict=True
    ):
        button(page.locator("tr", has_text=text), action).click()
        expect(page.locator("tbody tr")).to_have_count(left)
    expect(page.get_by_role("heading")).to_have_text("No dead letters")
    assert job.status().state == "QUEUED"
    assert json.loads(claim(broker, "attic")[0].envelope)["headers"]["task"] == "wanted"
    assert not claim(broker, "attic")


def test_a_run_of_a_thousand_tasks_is_folded_and_paged(page, client):
    job = client.submit("audit")
    job.response(100)
    open_job(page, job.id)
    expect(page.locator(".box b")).to_have_text(["open-books", re.compile("998 . count-room"), "add-up"])
    assert page.locator("*").count() < 2000
    page.get_by_role("link", name="Last").click()
    page.locator("#timeline").get_by_role("link", name="add-up").click()
    expect(page.get_by_label("Output")).to_contain_text("998")


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("job", 404),
        ("job?id=none", 404),
        ("jobs?state=odd", 400),
        ("jobs?page=0", 400),
        ("jobs?page=9999", 200),
        ("jobs?since=100%25s", 400),
        ("jobs?tag=odd", 400),
        ("jobs?tag=a=1&tag=a=2", 400),
        ("jobs?since=2027-01-31T09:00", 400),
        ("jobs/cancel", 400),
        ("review?id=none.0", 409),
        ("logs?id=none", 404),
        ("limits?page=9999", 200),
        ("scheduled?page=9999", 400),
    ],
)
def test_a_bad_address_gets_an_answer(flowers, path, status):
    reply = flowers[0].request(f"/ensembles/{path}")
    assert reply.status == status
    assert 'id="ensembles"' in reply.text


@pytest.mark.parametrize(
    ("token", "headers"),
    [
        (None, {}),
        ("b" * 32, {}),
        ("a" * 32, {"Sec-Fetch-Site": "cross-site"}),
        ("a" * 32, {"Sec-Fetch-Site": "same-site"}),
        ("a" * 32, {"Origin": "http://elsewhere.test"}),
        ("a" * 32, {"Host": "elsewhere.test"}),
    ],
)
def test_a_request_from_another_site_changes_nothing(flowers, client, token, headers):
    job, cookie = client.submit("spa"), {"Cookie": f"_xsrf={'a' * 32}"}
    form = {"job": job.id, "_xsrf": token or ""}
    assert flowers[0].request("/ensembles/cancel", form, {**cookie, **headers}).status == 403
    assert flowers[0].request(f"/ensembles/cancel?{urlencode(form)}", headers=cookie).status == 405
    assert job.status().state == "QUEUED"
    assert flowers[0].request("/ensembles/cancel", {**form, "_xsrf": "a" * 32}, cookie).status == 303


def test_neither_the_pages_nor_the_fleet_send_keys_or_scan(flowers, client, redis):
    """Redis counts the commands of scripts too, and those of the tests before this one."""
    job = client.submit("room-service", input="Tea")
    wait_until(lambda: client.reviews(job_id=job.id))
    of_job = [f"/{view}?id={job.id}" for view in ("job", "logs", "transcript")]
    for path in (*(f"/{section}" for section in SECTIONS), "/jobs?state=waiting&tenant=acme", *of_job):
        assert flowers[0].request(f"/ensembles{path}").status == 200
    commands = redis.client().info("commandstats")
    assert "cmdstat_zcount" in commands
    assert not {"cmdstat_keys", "cmdstat_scan"} & set(commands)


def test_the_graph_and_the_timeline_show_signals_races_and_undos(page, client):
    job = client.submit("bookings", "stay", "breakfast")
    wait_until(lambda: "paid" in (job.status().waiting_for or ""))
    open_job(page, job.id)
    expect(page.locator("#waiting")).to_contain_text("the signal 'paid'")
    expect(page.locator("#progress")).to_contain_text('1 of 3 · <img src="x" class="injected">')
    expect(page.locator(".box", has_text="book")).to_contain_text("has an undo")

    page.goto("/ensembles/jobs?ensemble=bookings")
    shows_as_text(page.locator("tr", has_text=job.id), '1 of 3 · <img src="x"')

    job.send("paid")
    job.response(30)
    open_job(page, job.id)
    expect(page.locator(".box")).to_have_text(
        [
            re.compile(pattern)
            for pattern in (
                "book.*completed, undone",
                "timer.*cancelled",
                "signal paid.*completed, won",
                "race first.*paid won",
                "undo unbook.*undoes book",
            )
        ]
    )
    expect(page.locator(".edge.undoing")).to_have_count(1)
    expect(page.locator("#timeline tr", has_text="paid won").locator("path.parked")).to_have_count(1)
    expect(page.locator("#timeline tr", has_text="undoes book").locator("path.running")).to_have_count(1)


def test_an_operator_ends_a_job_whose_undo_is_stuck(page, client):
    job = client.submit("bookings", "stay", "stuck")
    job.send("paid")
    wait_until(lambda: "the undo unbook, which waits for a retry" in (job.status().waiting_for or ""))
    open_job(page, job.id)
    button(page, "Skip the undos").click()
    assert job.response(30).status == "CANCELLED"


def test_an_operator_sends_the_signal_that_a_job_waits_for(page, client):
    job = client.submit("bookings", "wake-up")
    wait_until(lambda: "time" in (job.status().waiting_for or ""))
    open_job(page, job.id)
    expect(page.get_by_label("Name")).to_have_value("time")
    page.get_by_label("Value").fill('{"hour": 7')
    button(page, "Send").click()
    expect(page.get_by_role("alert")).to_contain_text("looks like JSON, but is not")
    page.go_back()
    page.get_by_label("Value").fill('{"hour": 7}')
    button(page, "Send").click()
    expect(page.get_by_role("status")).to_have_text("The signal was sent.")
    assert job.result(30).parsed == {"hour": 7}


def test_a_jobs_logs_and_prompts_are_shown_as_text(page, client):
    job = client.submit("concierge", input=MARKUP)
    job.result(30)
    open_job(page, job.id)
    page.get_by_role("link", name="Logs").click()
    line = page.locator("tr", has_text="Looking up")
    shows_as_text(line)
    expect(line).to_contain_text(re.compile("WARNING.*look_up", re.DOTALL))

    page.get_by_role("link", name="Transcript").click()
    first, second = page.get_by_label("Model call").all()
    shows_as_text(first)
    expect(first).to_contain_text("look_up(")
    expect(second).to_contain_text("of the call before")
    expect(second.locator("dt")).to_have_text(["", "assistant", "tool", "reply"])
    shows_as_text(second.locator("pre").last, '<b class="injected">')
