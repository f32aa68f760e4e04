"""Draws each ratio as a bar."""

from collections.abc import Sequence
from html import escape
from math import log10

LEFT, WIDTH, ROW = 250, 440, 28


def draw(title: str, ratios: Sequence[tuple[str, float]]) -> str:
    def x(ratio: float) -> float:
        return LEFT + WIDTH * (log10(min(max(ratio, 0.5), 50)) - log10(0.5)) / 2

    bottom = 44 + ROW * len(ratios)
    parts = [f'<rect width="100%" height="100%" fill="white"/><text x="12" y="24" font-weight="bold">{title}</text>']
    for tick in (0.5, 1, 2, 5, 10, 20, 50):
        parts.append(f'<path d="M{x(tick):.0f} 38V{bottom}" stroke="{"#444" if tick == 1 else "#ddd"}"/>')
        parts.append(f'<text x="{x(tick):.0f}" y="{bottom + 16}" text-anchor="middle" fill="#666">{tick}x</text>')
    for place, (name, ratio) in enumerate(ratios):
        y, (start, end) = 44 + ROW * place, sorted((x(1), x(ratio)))
        colour = "#37814a" if ratio >= 1 else "#b5482f"
        parts.append(f'<text x="{LEFT - 10}" y="{y + 14}" text-anchor="end">{escape(name)}</text>')
        parts.append(f'<rect x="{start:.0f}" y="{y}" width="{end - start:.0f}" height="19" fill="{colour}"/>')
        parts.append(f'<text x="{end + 6:.0f}" y="{y + 14}">{ratio:.1f}x</text>')
    size = f'width="{LEFT + WIDTH + 50}" height="{bottom + 26}"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">\n' + "\n".join(
        [*parts, "</svg>\n"]
    )
