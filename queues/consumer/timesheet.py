"""What a consumer's claims really cost, until an order tells the broker."""

import threading

from ..claims import Claim, Correction

_LEAST_COST_MS = 1  # as in sharing.lua
# To correct an account costs Redis about as much as a claim, so differences are summed until they come to this.
_WORTH_SENDING_MS = 5
_MOST_SUMS = 10_000  # Past so many tenants, the small differences are forgotten.


class Timesheet:
    """Any thread may call it. What a crash loses of it leaves some tenants charged by their estimates."""

    def __init__(self) -> None:
        self._lock = threading.Lock()  # It guards both, which are by queue and tenant.
        self._below_threshold: dict[tuple[str, str], Correction] = {}
        self._to_send: dict[tuple[str, str], Correction] = {}

    def note(self, claim: Claim, seconds: float) -> None:
        """Note how long a claim held its slot."""
        if charge := claim.charge:
            spent = max(seconds * 1000, _LEAST_COST_MS)
            self._add(Correction(claim.queue, charge.tenant, charge.estimate, spent, count=1))
            charge.estimate = 0

    def refund(self, claim: Claim) -> None:
        """Note that a claim has ended, and take back its charge unless it ran. The least cost stands, so that a flood
        of messages which are only put off is not free."""
        if (charge := claim.charge) and charge.estimate > _LEAST_COST_MS:
            self._add(Correction(claim.queue, charge.tenant, charged=charge.estimate - _LEAST_COST_MS))
            charge.estimate = 0

    def _add(self, latest: Correction) -> None:
        key = latest.queue, latest.tenant
        with self._lock:
            earlier = self._below_threshold.pop(key, None)
            if earlier and _is_worth_sending(latest):
                # Only their difference is kept, since thousands of quick tasks would hide a slow one in the mean.
                earlier = Correction(*key, charged=earlier.charged - earlier.spent)
            total = earlier or self._to_send.pop(key, None) or Correction(*key)
            total.charged += latest.charged
            total.spent += latest.spent
            total.count += latest.count
            if _is_worth_sending(total):
                self._to_send[key] = total
                return
            if len(self._below_threshold) >= _MOST_SUMS:
                self._below_threshold.clear()
            self._below_threshold[key] = total

    def hand_in(self) -> list[Correction] | None:
        """All that is worth sending since the last call, or None if there is nothing."""
        if not self._to_send:
            return None
        with self._lock:
            corrections, self._to_send = self._to_send, {}
        return list(corrections.values())


def _is_worth_sending(correction: Correction) -> bool:
    return abs(correction.spent - correction.charged) >= _WORTH_SENDING_MS
