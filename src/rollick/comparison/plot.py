"""A comparison's curves as one SVG that needs nothing else."""

import html
import math
from collections.abc import Iterable, Iterator, Sequence

from rollick.comparison.curves import Spread, band
from rollick.comparison.results import Outcomes, measures
from rollick.errors import printable

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
DASHES = ("none", "8 4", "12 3 2 3")
LEFT, WIDTH, HEIGHT = 64, 560, 220
PANEL = HEIGHT + 90
LEGEND = LEFT + WIDTH + 28


def svg(outcomes: Outcomes) -> str:
    """A panel for each evaluation set, and one for the training reward."""
    panels = {**measures(outcomes), None: "reward"}
    bands = {
        name: [band([run.curve(name, measure) for run in runs.values()]) for runs in outcomes.values()]
        for name, measure in panels.items()
    }
    most = max((each[-1].episodes for some in bands.values() for each in some if each), default=0)
    parts = []
    for number, (name, measure) in enumerate(panels.items()):
        title = "Training reward" if name is None else f"{measure.capitalize()} on {name}"
        drawn = _panel(title, bands[name], _ticks(0, max(most, 5)), percent=measure == "accuracy")
        parts += [f'<g transform="translate({LEFT} {number * PANEL + 40})">', *drawn, "</g>"]
    for number, label in enumerate(outcomes):
        y = 48 + 22 * number
        parts += [_line([(LEGEND, y), (LEGEND + 26, y)], _stroke(number)), _text(LEGEND + 34, y + 4, label)]
    width = LEGEND + 50 + 8 * max(map(len, outcomes))
    height = max(len(panels) * PANEL, 48 + 22 * len(outcomes)) + 34
    caption = "Lines are means over seeds. Bands reach from the lowest seed to the highest."
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13">'
    )
    background = f'<rect width="{width}" height="{height}" fill="#ffffff"/>'
    return "\n".join([opening, background, *parts, _text(LEFT, height - 14, caption), "</svg>\n"])


def _panel(title: str, bands: Sequence[list[Spread]], xs: list[float], percent: bool) -> Iterator[str]:
    values = [value for each in bands for point in each for value in (point.low, point.high)] or [0, 1]
    ys = _ticks(min(values), max(values))

    def place(x: float, y: float) -> tuple[float, float]:
        return WIDTH * x / xs[-1], HEIGHT * (ys[-1] - y) / (ys[-1] - ys[0])

    yield _text(0, -14, title, 'font-weight="bold"')
    for y in ys:
        yield _line([place(0, y), place(xs[-1], y)], 'stroke="#dddddd"')
        yield _text(-8, place(0, y)[1] + 4, f"{100 * y:g}%" if percent else f"{y:g}", 'text-anchor="end"')
    for x in xs:
        yield _text(place(x, 0)[0], HEIGHT + 20, f"{x:,.0f}", 'text-anchor="middle"')
    yield _text(WIDTH / 2, HEIGHT + 40, "Sampled episodes", 'text-anchor="middle"')
    for number, points in enumerate(bands):
        if not points:
            continue
        colour, last = COLOURS[number % len(COLOURS)], points[-1]
        if last.episodes == 0:  # A method that samples nothing shows as a level, at its final score.
            points = [last, last._replace(episodes=xs[-1])]
        edge = [place(p.episodes, p.high) for p in points] + [place(p.episodes, p.low) for p in points[::-1]]
        yield f'<polygon points="{_points(edge)}" fill="{colour}" fill-opacity="0.15"/>'
        yield _line([place(p.episodes, p.mean) for p in points], _stroke(number))
        x, y = place(last.episodes, last.mean)
        yield f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" fill="{colour}"/>'


def _ticks(low: float, high: float) -> list[float]:
    """Round, evenly spaced numbers that span the range."""
    if math.isclose(low, high, rel_tol=1e-5, abs_tol=1e-9):
        margin = max(abs(low) / 10, 0.05)
        low, high = low and low - margin, high + margin
    rough = (high - low) / 6
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next((unit * size for size in (1, 2, 5) if unit * size >= rough), unit * 10)
    return [i * step for i in range(math.floor(round(low / step, 9)), math.ceil(round(high / step, 9)) + 1)]


def _stroke(number: int) -> str:
    turn, colour = divmod(number, len(COLOURS))
    return f'stroke="{COLOURS[colour]}" stroke-width="2" stroke-dasharray="{DASHES[turn % len(DASHES)]}"'


def _points(points: Iterable[tuple[float, float]]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)


def _line(points: Iterable[tuple[float, float]], style: str) -> str:
    return f'<polyline points="{_points(points)}" fill="none" {style}/>'


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{html.escape(printable(text))}</text>'
