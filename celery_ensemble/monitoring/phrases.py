"""Words that the command line and Flower have in common."""

from .inspection import LimitInfo


def counted(number: float, noun: str) -> str:
    """A number before a noun, which is plural unless the number is 1."""
    return f"1 {noun}" if number == 1 else f"{number:,.12g} {noun}s"


def allowance(limit: LimitInfo, period: str) -> str:
    """What a rate limit allows, given its `period` in words, such as "per 1 min"."""
    rates = {"request": limit.requests, "token": limit.tokens}
    amounts = [counted(amount, noun) for noun, amount in rates.items() if amount]
    parts = [f"{' and '.join(amounts)} {period}"] if amounts else []
    if limit.concurrent:
        parts.append(f"{limit.concurrent} at once")
    return ", ".join(parts)
