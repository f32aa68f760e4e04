"""One step of a job from claim to commit, the same on every kind of worker."""

from collections.abc import Callable

from ..orchestration.executor import Outcome, execute
from ..orchestration.host import Host, Unknown
from ..queues.broker import later
from ..queues.records import Claim, Commit
from .canvas import add_launch


def take_step(
    host: Host, claim: Claim, commit: Callable[[Commit], bool] | None = None, failure: Exception | None = None
) -> Outcome | None:
    """Returns None if nothing was recorded: the job was cancelled, or it is another worker's now."""
    try:
        outcome = execute(host, claim, failure)
    except Unknown as unknown:
        host.broker.release([claim], delay=later(claim), why=str(unknown))
        return None
    if outcome.launch:
        add_launch(outcome.commit, outcome.launch, claim["job"]["task"])
    committed = commit(outcome.commit) if commit else host.broker.commit(outcome.commit)["committed"]
    outcome.close(committed)
    return outcome if committed else None
