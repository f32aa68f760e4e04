"""Chromium finds and mends many jobs, and manages tenants, limits and pauses."""

import re
from datetime import timedelta

from playwright.sync_api import expect

from celery_ensemble import Budget, Unique, WorkRequest, create_app
from celery_ensemble.flower_tab import wording
from celery_ensemble.flower_tab.wording import SECTIONS
from tests.support.browser import MARKUP, button, claim, double_click_across_pages, open_job, shows_as_text
from tests.support.servers import wait_until


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def test_a_search_finds_jobs_by_tenant_tag_and_time_and_shows_markup_as_text(page, client):
    wanted = client.submit("sauna", tenant=MARKUP, tags={"doc": MARKUP, "floor": "2"})
    client.submit("sauna", tenant=MARKUP, tags={"floor": "3"})
    client.submit("sauna", tags={"floor": "2"})
    page.goto("/ensembles/jobs")
    search, rows = page.get_by_role("search"), page.locator("tbody tr")
    search.get_by_label("Tenant").fill(MARKUP)
    search.get_by_label("Tag").fill("floor=2")
    search.get_by_label("Since").fill("1h")
    button(page, "Search").click()
    expect(rows).to_have_count(1)
    expect(rows).to_contain_text(wanted.id)
    shows_as_text(rows.locator(".tenant"))
    expect(search.get_by_label("Tenant")).to_have_value(MARKUP)

    link(page, f"doc={MARKUP}").click()
    link(page, "Cancel 1…").click()
    shows_as_text(page.locator("#change"), f"tag: doc={MARKUP}")
    open_job(page, wanted.id)
    shows_as_text(page.locator(".job-header .tenant"))
    page.goto("/ensembles/jobs?ensemble=sauna&until=1h")
    expect(page.get_by_role("heading")).to_have_text("No jobs match")


def test_an_outage_is_one_row_whose_jobs_are_counted_and_then_retried(page, client, tmp_path):
    ledger = tmp_path / "ledger"
    jobs = [client.submit("archive", input=str(ledger), tags={"day": "outage"}) for _ in range(3)]
    other = client.submit("archive", "complain", MARKUP)
    for job in (*jobs, other):
        job.response(30)
    failed = client.jobs("archive", error="FileNotFoundError").count()
    page.goto("/ensembles/failures")
    shows_as_text(page.locator("tr", has_text="ValueError").filter(has_text="complain"))
    row = page.locator("tr", has_text="FileNotFoundError")
    expect(row).to_contain_text(re.compile(rf"archive · read_file\s*{failed}\s"))

    ledger.write_text("found")
    link(row, "Retry…").click()
    expect(page.get_by_role("heading")).to_have_text(f"Retry {failed} jobs?")
    assert {job.status().state for job in jobs} == {"FAILED"}
    button(page, f"Retry {failed} jobs").click()
    expect(page.get_by_role("heading")).to_have_text(f"Retried {failed} jobs")
    assert [job.result(30).raw for job in jobs] == ["found"] * 3
    assert other.status().state == "FAILED"


def test_a_bulk_change_shows_progress_and_can_be_run_again_after_an_interruption(page, client):
    client.submit_many("ballroom", [WorkRequest(tenant="gala") for _ in range(250)])
    spared, steps = client.submit("ballroom"), []

    def lose_the_second(route):
        steps.append(route.request.method)
        route.abort() if steps.count("POST") == 2 else route.continue_()

    page.goto("/ensembles/jobs?tenant=gala")
    link(page, "Cancel 250…").click()
    page.route("**/jobs/cancel?*", lose_the_second)
    try:
        button(page, "Cancel 250 jobs").click()
        expect(page.locator("#going")).to_contain_text("It has stopped")
    finally:
        page.unroute("**/jobs/cancel?*")
    expect(page.get_by_role("heading")).to_have_text("Cancelled 100 of 250")
    expect(page.get_by_label("Progress")).to_have_attribute("value", "100")

    page.reload()
    expect(page.get_by_role("heading")).to_have_text("Cancel 150 jobs?")
    late = client.submit("ballroom", tenant="gala")
    button(page, "Cancel 150 jobs").click()
    expect(page.get_by_role("heading")).to_have_text("Cancelled 150 jobs")
    assert {job.id for job in client.jobs("ballroom", "QUEUED")} == {spared.id, late.id}
    late.cancel()


def test_tenants_show_backlog_share_usage_and_budget(page, client):
    name = f"Big {MARKUP}"
    client.set_tenant(name, weight=3, capacity=500, budget=Budget(tokens=90_000, cost=50, per="month"))
    used = client.submit("kitchen", "prepare-meal", "Soup", tenant=name)
    idle = client.submit("kitchen", "prepare-meal", "Tea", tenant="gone-home")
    for job in (used, idle):
        job.result(30)
    client.submit_many("gym", [WorkRequest(tenant=name), WorkRequest(tenant=name), WorkRequest(tenant="small")])
    weights = sum(tenant.weight for tenant in client.tenants() if tenant.waiting)
    usage = used.record().usage

    page.goto("/ensembles/tenants")
    row = page.locator("tr", has_text="Big")
    shows_as_text(row)
    figures = ["2 of 500", "0", "3", f"{3 / weights:.0%}", f"{usage.total_tokens:,}", f"{usage.cost:.4f}"]
    expect(row.locator("td[data-label]")).to_have_text(figures)
    expect(row.locator(".budget")).to_contain_text(f"{usage.total_tokens:,} of 90,000 tokens this month")
    expect(row.locator(".budget")).to_contain_text(f"{wording.cost(usage.cost)} of 50 in cost this month")
    page.get_by_label("Part of a name").fill("HOME ")
    page.keyboard.press("Enter")
    expect(page.locator("tbody a")).to_have_text(["gone-home"])


def test_a_queue_and_a_tenant_are_paused_and_resumed(page, client, broker):
    page.goto("/ensembles")
    button(page.get_by_label("Queue concierge"), "Pause").click()
    expect(page.get_by_label("Pauses")).to_contain_text("the queue concierge")
    job = client.submit("concierge", input="Taxi", tenant=f"Paused {MARKUP}")
    assert "is paused" in job.status().waiting_for

    page.goto("/ensembles/tenants")
    button(page.locator("tr", has_text="Paused <img"), "Pause").click()
    pauses = page.get_by_label("Pauses").locator("div")
    shows_as_text(pauses.filter(has_text="the tenant"))
    button(pauses.filter(has_text="the queue"), "Resume").click()
    expect(pauses).to_have_count(1)
    assert "the tenant" in job.status().waiting_for
    button(page.locator("tr", has_text="Paused <img"), "Resume").click()
    assert job.result(30)
    assert broker.pauses() == []


def test_a_double_click_on_resume_ends_one_pause(page, client, broker):
    for queue in ("east", "west"):
        client.pause(queue=queue, tenant="loud")
    page.goto(
        "/ensembles?done=pause"
    )  # With a notice, as the next page has, so the second pause takes the first's place.
    resume = button(page.get_by_label("Pauses"), "Resume").first
    double_click_across_pages(page, resume, page.get_by_text("Resumed."))
    resume.hover()
    assert [pause.queue for pause in broker.pauses()] == ["west"]
    client.resume(queue="west", tenant="loud")


def test_a_limit_shows_its_key_its_line_and_its_holder(page, client):
    holder = client.submit("bookings", "clean", MARKUP)
    wait_until(lambda: "done" in (holder.status().waiting_for or ""))
    behind = client.submit("bookings", "clean", MARKUP)
    wait_until(lambda: "room:" in (behind.status().waiting_for or ""))
    page.goto("/ensembles/limits")
    page.get_by_label("Key").fill(f"room:{MARKUP}")
    page.keyboard.press("Enter")
    expect(page.locator("tbody td")).to_contain_text(["room:{room}", "1 at once", "1", "1"])
    shows_as_text(page.locator("tbody"))
    link(page, holder.id).click()
    expect(page.locator("#waiting")).to_contain_text("the signal 'done'")
    client.jobs("bookings", "WAITING").cancel(force=True)


def test_what_is_scheduled_is_listed_with_plain_tasks_countdowns(page, client, redis):
    later = client.submit("terrace", start_at=timedelta(hours=3), tenant=MARKUP)
    sooner = client.submit("terrace", unique=Unique(MARKUP, debounce=3600))
    with create_app(broker_url=redis.url) as app:
        task = app.send_task("crash", ["pool"], queue="bookings", countdown=7200, ignore_result=True)
    page.goto("/ensembles/scheduled")
    rows = page.get_by_label("Scheduled jobs").locator("tbody tr")
    expect(rows).to_contain_text([sooner.id, later.id])
    expect(rows.first).to_contain_text("the debounce of the key")
    expect(rows.last).to_contain_text("in 2 h 59 min")
    shows_as_text(rows.last)
    link(page, "bookings 1").click()
    expect(page.locator("tr", has_text=task.id)).to_contain_text(re.compile("crash.*in 1 h 59 min", re.DOTALL))


def test_every_list_fits_a_phone(page, client, broker):
    long = "x" * 150
    job = client.submit("concierge", input=long, request_id=long, tenant=long, tags={long: long})
    job.result(30)
    client.submit(f"lobby-{long[:50]}", start_at=3600, tenant=long)
    client.submit("vault", request_id=f"dead-{long}")
    broker.bury(*claim(broker, "vault"), long)
    page.set_viewport_size({"width": 360, "height": 740})
    cut_off = """[...document.querySelectorAll("#ensembles :is(td, .btn, .chip, .form-control, h1, h2, pre)")]
        .filter((each) => each.getBoundingClientRect().right > innerWidth).map((each) => each.outerHTML)"""
    for path in (*SECTIONS, *(f"{view}?id={job.id}" for view in ("job", "logs", "transcript"))):
        assert page.goto(f"/ensembles/{path}").ok
        assert (path, page.evaluate(cut_off)) == (path, [])
    client.job(f"dead-{long}").retry()
