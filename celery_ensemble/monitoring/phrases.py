"""Words that the command line and Flower have in common."""

from .inspection import LimitInfo


def counted(number: float, noun: str) -> str:
    """A number before a noun, which is plural unless the number is 1."""
    return f"1 {noun}" if number == 1 else f"{number:,.12g} {noun}s"


def allowance(limit: LimitInfo, period: str | None) -> str:
    """What a rate limit allows, given its `period` in words."""
    rates = {"request": limit.requests, "token": limit.tokens}
    parts = [f"{counted(amount, noun)} in {period}" for noun, amount in rates.items() if amount]
    if limit.concurrent:
        parts.append(f"{limit.concurrent} at once")
    return ", ".join(parts)
