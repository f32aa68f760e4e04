"""What a consumer's claims really cost, until an order tells the broker."""

import threading

from ..claims import Claim, Correction

_LEAST_COST_MS = 1  # as in accounts.lua
# To correct an account costs Redis about as much as a claim, so differences are summed until they come to this.
_WORTH_TELLING_MS = 5
_MOST_SUMS = 10_000  # Past so many tenants, the small differences are forgotten.


class Timesheet:
    """Any thread may call it. What a crash loses of it leaves some tenants charged by their estimates."""

    def __init__(self) -> None:
        self._lock = threading.Lock()  # It guards both, which are by queue and tenant.
        self._small: dict[tuple[str, str], Correction] = {}
        self._to_tell: dict[tuple[str, str], Correction] = {}

    def note(self, claim: Claim, seconds: float | None) -> None:
        """Note how long a claim held its slot, or with None that it went back unstarted."""
        if claim.charge is None:
            return
        key = claim.queue, claim.charge.tenant
        with self._lock:
            correction = self._to_tell.pop(key, None) or self._small.pop(key, None) or Correction(*key)
            correction.charged += claim.charge.estimate
            if seconds is not None:
                correction.spent += max(seconds * 1000, _LEAST_COST_MS)
                correction.count += 1
            if len(self._small) >= _MOST_SUMS:
                self._small.clear()
            is_small = abs(correction.spent - correction.charged) < _WORTH_TELLING_MS
            (self._small if is_small else self._to_tell)[key] = correction

    def hand_in(self) -> list[Correction] | None:
        """All that is worth telling since the last call, or None if there is nothing."""
        if not self._to_tell:
            return None
        with self._lock:
            corrections, self._to_tell = self._to_tell, {}
        return list(corrections.values())
