"""The ratios as a bar chart: an SVG that reads on a light or a dark page."""

import math

_TICKS = (0.5, 1, 2, 5, 10, 20, 50, 100, 200)
_WIDTH, _ROW, _TOP, _LEFT, _RIGHT = 720, 24, 52, 150, 60
_STYLE = """
  text { font: 13px system-ui, sans-serif; fill: #1f2328; dominant-baseline: middle }
  .page { fill: #fff } .grid { stroke: #d8dee4 } .level { stroke: #1f2328 }
  .better { fill: #2f7d6d } .worse { fill: #b3591c }
"""


def draw(ratios):
    """Bars start from 1, on a logarithmic scale. A measure that failed has no bar."""
    ranked = sorted(ratios.items(), key=lambda each: -each[1])
    bottom = _TOP + _ROW * len(ranked)
    title = "How many times better Steppe is than Nomad (logarithmic; 1 is level)"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {bottom + 12}">',
        f"<title>{title}</title><style>{_STYLE}</style>",
        '<rect class="page" width="100%" height="100%" rx="6"/>',
        _text(12, 16, title),
    ]
    for tick in _TICKS:
        kind = "level" if tick == 1 else "grid"
        parts.append(f'<path class="{kind}" d="M{_x(tick)} {_TOP - 4}V{bottom}"/>')
        parts.append(_text(_x(tick), _TOP - 12, tick, "middle"))
    for row, (name, ratio) in enumerate(ranked):
        parts += _bar(name, ratio, _TOP + _ROW * row + _ROW // 2)
    return "\n".join([*parts, "</svg>\n"])


def _bar(name, ratio, y):
    start, end = sorted((_x(1), _x(ratio or 1)))
    kind = "better" if ratio >= 1 else "worse"
    return [
        _text(_LEFT - 12, y, name, "end"),
        f'<rect class="{kind}" x="{start}" y="{y - 8}" width="{end - start}" height="16"/>',
        _text(end + 6, y, f"{ratio:.3g}" if ratio else "failed"),
    ]


def _x(ratio):
    low, high = _TICKS[0], _TICKS[-1]
    share = math.log(min(max(ratio, low), high) / low, high / low)
    return round(_LEFT + share * (_WIDTH - _LEFT - _RIGHT))


def _text(x, y, content, anchor="start"):
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{content}</text>'
