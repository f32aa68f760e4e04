import pytest

from tests.workers.sites import Site, tail


@pytest.fixture
def new_site():
    """Makes sites that end with the test."""
    sites = []
    yield lambda *args, **options: sites.append(Site(*args, **options)) or sites[-1]
    for site in reversed(sites):
        site.close()


@pytest.fixture
def site(shared_site):
    """The site that a module shares, with no notes left from earlier tests."""
    shared_site.wipe()
    yield shared_site
    for worker in shared_site.workers:
        print(tail(worker))
