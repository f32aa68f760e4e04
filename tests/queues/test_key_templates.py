"""Limits and unique jobs fill their keys in one way."""

from datetime import date

import pytest
from celery import Celery

from celery_ensemble import DefinitionError, InvalidRequest, RateLimit, Task, Unique, attach
from celery_ensemble.queues.key_templates import fill_key


def filled(key, tenant=None, /, **arguments):
    return fill_key(key, lambda: arguments, tenant, "the job", InvalidRequest)


@pytest.mark.parametrize("key", ["{order[id]}", "{user.id}", "{doc-id}", "{v:03d}", "{ doc }", "{}", "a}"])
def test_braces_that_would_not_be_filled_are_refused(key):
    with pytest.raises(DefinitionError, match="braces that hold no plain name"):
        Unique(key)
    with pytest.raises(DefinitionError, match="braces that hold no plain name"):
        Task("x", handler=print, limits=[RateLimit(concurrent=1, key=key)])


def test_doubled_braces_are_literal():
    assert filled("{{a.b}}:{{{a}}}", a=1) == "{a.b}:{1}"


def test_equal_values_give_one_key():
    assert filled("{q}", q={"a": 1, "b": None}) == filled("{q}", q={"b": None, "a": 1}) == '{"a": 1, "b": null}'
    assert filled("{day}", day=date(2027, 1, 2)) == filled("{day}", day="2027-01-02")


def test_the_tenant_is_the_jobs_or_else_the_argument_of_that_name():
    keys = [filled("{tenant}", "a"), filled("{tenant}", "a", tenant="a"), filled("{tenant}", tenant="b")]
    assert [*keys, filled("{tenant}")] == ["a", "a", "b", ""]
    with pytest.raises(InvalidRequest, match="its tenant 'a' differs from its argument named 'tenant'"):
        filled("{tenant}", "a", tenant="b")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"limits": RateLimit(concurrent=1)}, "Give a list of RateLimit"),
        ({"limits": [RateLimit(concurrent=1, key="{acount}")]}, "no parameter named 'acount'"),
        ({"unique": Unique("{acount}")}, "no parameter named 'acount'"),
    ],
)
def test_a_celery_task_whose_options_cannot_work_is_refused_when_it_is_defined(options, complaint):
    def sync(account): ...

    app = attach(Celery(broker="redis://127.0.0.1:1", set_as_current=False))
    with pytest.raises(DefinitionError, match=complaint):
        app.task(sync, name="sync", shared=False, lazy=False, **options)
