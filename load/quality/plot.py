"""Draws the learning curves as an SVG."""

import math
from collections.abc import Iterator, Mapping, Sequence

_WIDTH, _HEIGHT = 720, 340
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 590, 40, 292
_GREY = "#6b7280"
_STYLES = {
    "hardwon": ("#0b7285", 'stroke-width="3"'),
    "pooled counting": ("#d9480f", 'stroke-width="1.5"'),
    "nearest success": ("#862e9c", 'stroke-width="1.5"'),
}
_BOUND = (_GREY, 'stroke-width="1.5" stroke-dasharray="5 4"')
_LINE_HEIGHT = 15


def draw(curves: Mapping[str, Sequence[float]], episodes: int, fleets: int) -> str:
    title = f"Chance of success in a fleet that follows its memory (mean of {fleets} simulated)"
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" '
            'font-family="sans-serif" font-size="13" role="img">',
            f"<title>{title}</title>",
            '<rect width="100%" height="100%" fill="white"/>',
            _text(_LEFT, 22, title, "#111827"),
            *_chart(curves, episodes),
            "</svg>\n",
        ]
    )


def _chart(curves: Mapping[str, Sequence[float]], episodes: int) -> Iterator[str]:
    low = math.floor(10 * min(min(curve) for curve in curves.values()))
    high = math.floor(10 * max(max(curve) for curve in curves.values())) + 1

    def height(chance: float) -> float:
        return _BOTTOM - (10 * chance - low) / (high - low) * (_BOTTOM - _TOP)

    for tenth in range(low, high + 1):
        y = height(tenth / 10)
        yield f'<path d="M{_LEFT} {y:.0f}H{_RIGHT}" stroke="#e5e7eb"/>'
        yield _text(_LEFT - 8, y + 4, f"{tenth / 10:.0%}", _GREY, "end")
    for count in range(0, episodes + 1, 250):
        x = _LEFT + count / episodes * (_RIGHT - _LEFT)
        yield _text(x, _BOTTOM + 18, f"{count:,}", _GREY, "middle")
    yield _text((_LEFT + _RIGHT) / 2, _BOTTOM + 38, "episodes", _GREY, "middle")
    label = 0.0
    for name, curve in sorted(curves.items(), key=lambda pair: -pair[1][-1]):
        colour, style = _STYLES.get(name, _BOUND)
        step = (_RIGHT - _LEFT) / len(curve)
        points = (f"{_LEFT + (n + 0.5) * step:.0f},{height(c):.0f}" for n, c in enumerate(curve))
        yield f'<polyline points="{" ".join(points)}" fill="none" stroke="{colour}" {style}/>'
        label = max(height(curve[-1]) + 4, label + _LINE_HEIGHT)
        yield _text(_RIGHT + 8, label, name, colour)


def _text(x: float, y: float, text: str, colour: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" fill="{colour}" text-anchor="{anchor}">{text}</text>'
