"""What a consumer's claims really cost, until its next order tells the broker."""

import threading

from ..claims import Claim, Correction

_LEAST_COST_MS = 1  # as in accounts.lua


class Timesheet:
    """Any thread may call it. What a crash loses of it leaves some tenants charged by their estimates."""

    def __init__(self) -> None:
        self._lock = threading.Lock()  # It guards `_corrections`.
        self._corrections: dict[tuple[str, str], Correction] = {}  # by queue and tenant

    def note(self, claim: Claim, seconds: float | None) -> None:
        """Note how long a claim held its slot, or with None that it went back unstarted."""
        if claim.charge is None:
            return
        if seconds is not None and seconds * 1000 <= claim.charge.estimate == _LEAST_COST_MS:
            return  # It was charged just what it costs.
        key = claim.queue, claim.charge.tenant
        with self._lock:
            correction = self._corrections.setdefault(key, Correction(*key))
            correction.charged += claim.charge.estimate
            if seconds is not None:
                correction.spent += seconds * 1000
                correction.count += 1

    def hand_in(self) -> list[Correction] | None:
        """All that was noted since the last call, or None if there is nothing."""
        if not self._corrections:
            return None
        with self._lock:
            corrections, self._corrections = self._corrections, {}
        return list(corrections.values())
