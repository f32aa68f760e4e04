"""What the chaos run's workers serve."""

import os
from pathlib import Path

from celery import signals

from celery_ensemble import create_app
from celery_ensemble.queues import scripts
from tests.chaos.ensembles import ENSEMBLES

MAIN = "local function main()\n"
ANY_TOKEN_WILL_DO = """
do
  local checked = Leases.get
  function Leases.get(token)
    if token ~= args.token then return checked(token) end
    return checked(token) or {job = args.id}, Records.get(args.id)
  end
end
"""


def remove_token_check():
    whole = scripts.source
    assert MAIN in whole("commit")
    broken = whole("commit").replace(MAIN, ANY_TOKEN_WILL_DO + MAIN)
    scripts.source = lambda name: broken if name == "commit" else whole(name)


@signals.worker_process_init.connect
def make_child_known(**_):
    (Path(os.environ["CHAOS_CHILDREN"]) / str(os.getpid())).touch()


if os.environ.get("CHAOS_NO_TOKEN_CHECK"):
    remove_token_check()

app = create_app(*ENSEMBLES.values(), lease=float(os.environ["CHAOS_LEASE"]))
