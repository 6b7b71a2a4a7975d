"""The CPU figures as an SVG chart."""

import math

_TITLES = {"stream": "stream: µs a token", "unary": "unary: µs a request", "history": "history: µs a request"}
_LEFT, _DECADE, _ROW = 110, 130, 22


def _x(microseconds: float) -> float:
    return _LEFT + _DECADE * math.log10(microseconds / 10)


def cpu_chart(cpu: dict[str, dict[str, float]]) -> str:
    """Dots on a logarithmic axis, since the figures span three decades."""
    marks, y = [], 10
    for workload, title in _TITLES.items():
        if workload not in cpu:
            continue
        marks.append(f'<text x="10" y="{y + 18}" font-weight="bold">{title}</text>')
        y += _ROW
        for name, value in cpu[workload].items():
            y += _ROW
            colour = "#0b63c5" if name == "samestream" else "#777"
            marks.append(
                f'<text x="20" y="{y}">{name}</text><circle cx="{_x(value):.0f}" cy="{y - 4}" r="5" fill="{colour}"/>'
                f'<text x="{_x(value) + 10:.0f}" y="{y}">{value:,.0f}</text>'
            )
        y += 8
    grid = (
        f'<path d="M{_x(tick):.0f} 36V{y}" stroke="#e4e4e4"/>'
        f'<text x="{_x(tick):.0f}" y="{y + 16}" text-anchor="middle" fill="#555">{tick:,}</text>'
        for tick in (10, 100, 1000, 10_000, 100_000)
    )
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="680" height="{y + 28}" font-family="sans-serif"'
    background = '<rect width="100%" height="100%" fill="#fff"/>'
    return "\n".join([f'{opening} font-size="13">', background, *grid, *marks, "</svg>\n"])
