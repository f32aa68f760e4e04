"""Which branch of a patch a doer takes. Its record keeps the position in the journal at which it first met each."""

from ...queues.errors import DefinitionError
from ...queues.requests import check_name
from .journal import Journal

MOST_PATCHES = 100  # They live in the job's record, which scripts often read.


def is_patched(journal: Journal, name: str) -> bool:
    """False only where the job has done work beyond this point that is older than the patch."""
    met_at = journal.patches.get(check_name(name, "the name given to ctx.patched"))
    if met_at is not None and met_at <= journal.position:
        return True
    # After a retry, the new branch would take the place of work that has completed, and so have it done twice.
    if journal.replaying or any(journal.completed_beyond_cut()):
        return False
    if met_at is None and len(journal.patches) == MOST_PATCHES:
        raise DefinitionError(
            f"ctx.patched was given more than {MOST_PATCHES} names. Give each change one fixed name, "
            "and remove the patches that no parked job needs."
        )
    journal.patches[name] = journal.position
    return True
