"""Renders the learning curves as an SVG that is legible on light and dark pages."""

from collections.abc import Mapping, Sequence
from html import escape

_LEFT, _TOP, _WIDTH, _HEIGHT = 52, 40, 640, 260
_COLOURS = ("#3b82f6", "#e8710a", "#12a594")


def render_plot(
    curves: Mapping[str, Sequence[tuple[int, float]]], targets: Mapping[int, float], task_count: int
) -> str:
    def scale_x(count: float) -> float:
        return round(_LEFT + _WIDTH * count / task_count, 1)

    def scale_y(share: float) -> float:
        return round(_TOP + _HEIGHT * (1 - share), 1)

    title = "Share of cards that need the (simulated) LLM, starting from no examples"
    parts = [f"<title>{title}</title>", f'<text x="{_LEFT}" y="20" font-weight="600">{title}</text>']
    for share in (0, 0.25, 0.5, 0.75, 1):
        parts.append(f'<path d="M{scale_x(0)} {scale_y(share)}H{scale_x(task_count)}" stroke="#8884"/>')
        parts.append(f'<text x="{_LEFT - 8}" y="{scale_y(share) + 4}" text-anchor="end">{share:.0%}</text>')
    for count in range(0, task_count + 1, 1000):
        parts.append(f'<text x="{scale_x(count)}" y="{scale_y(0) + 20}" text-anchor="middle">{count:,}</text>')
    parts.append(f'<text x="{scale_x(task_count / 2)}" y="{scale_y(0) + 40}" text-anchor="middle">Cards</text>')
    for count, share in targets.items():
        parts.append(f'<circle cx="{scale_x(count)}" cy="{scale_y(share)}" r="4"/>')
        parts.append(f'<text x="{scale_x(count)}" y="{scale_y(share) - 9}" text-anchor="middle">target</text>')
    for index, ((name, points), colour) in enumerate(zip(curves.items(), _COLOURS, strict=False)):
        line = " ".join(f"{scale_x(count)},{scale_y(share)}" for count, share in points)
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts.append(
            f'<text x="{scale_x(task_count)}" y="{scale_y(0.92) + 18 * index}" text-anchor="end" '
            f'fill="{colour}">{escape(name)}</text>'
        )
    head = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 350">'
    style = '<g font-family="sans-serif" font-size="13" fill="#777">'
    return "\n".join([head, style, *parts, "</g></svg>\n"])
