"""A record's report as a piece of HTML for a notebook, which styles it. It brings no style sheet and no script."""

import base64
from html import escape

from ggufprobe.records.record import Record
from ggufprobe.render.charts import canvas, leading_chart
from ggufprobe.render.document import Block, Command, Heading, Items, Paragraph, Table
from ggufprobe.render.text import printable


def draw(record: Record, blocks: list[Block]) -> str:
    parts = list(map(_block, blocks))
    if chart := leading_chart(record):
        # As a PNG, which a notebook that is not trusted still shows.
        data, width = base64.b64encode(canvas.to_png(chart)).decode(), round(100 * canvas.width_of(chart))
        parts.append(f'<img src="data:image/png;base64,{data}" width="{width}" alt="{_text(chart.title)}"/>')
    # Without these classes, a notebook would set a reply that holds two dollar signs as mathematics.
    return '<div class="tex2jax_ignore mathjax_ignore">\n' + "\n".join(parts) + "\n</div>\n"


def _text(text: str) -> str:
    return escape(printable(text))


def _block(block: Block) -> str:
    match block:
        case Heading(text):
            return f"<h4>{_text(text)}</h4>"
        case Paragraph(text, tone):
            tag = {"lead": "strong", "warning": "em", "aside": "small"}.get(tone, "span")
            return f"<p><{tag}>{_text(text)}</{tag}></p>"
        case Items(items):
            return "<ul>" + "".join(f"<li>{'<br/>'.join(map(_text, item))}</li>" for item in items) + "</ul>"
        case Command(text):
            return f"<pre><code>{_text(text)}</code></pre>"
        case Table(columns, rows, align):
            body = "".join(_row(row, "td", align) for row in rows)
            return f"<table><thead>{_row(columns, 'th', align)}</thead><tbody>{body}</tbody></table>"


def _row(cells: list[str], tag: str, align: str) -> str:
    sides = ("left" if side == "l" else "right" for side in align.ljust(len(cells)))
    shown = (
        f'<{tag} style="text-align: {side}">{_text(cell)}</{tag}>' for cell, side in zip(cells, sides, strict=False)
    )
    return f"<tr>{''.join(shown)}</tr>"
