"""Blocks as GitHub's Markdown."""

import re

from ggufprobe.render.document import Block, Command, Heading, Items, Paragraph, Table
from ggufprobe.render.text import printable

# An underscore inside a word, as in Q4_K_M, starts no emphasis and stays as it is. The last two stop links.
_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|&(?=\w+;)|:(?=//)|(?<=www)\.")
_BLOCK_START = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+>=]))")


def draw(blocks: list[Block]) -> str:
    return "\n\n".join(filter(None, map(_block, blocks))) + "\n"


def _inline(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text).strip()).replace("<", "&lt;")


def _line(text: str) -> str:
    return _BLOCK_START.sub(r"\1\\", _inline(text))


def _block(block: Block) -> str:
    match block:
        case Heading(text):
            return f"### {_inline(text)}"
        case Paragraph(text, tone):
            return {"lead": "**{}**", "warning": "> {}"}.get(tone, "{}").format(_line(text))
        case Items(items):
            return "\n".join("- " + "  \n  ".join(map(_line, item)) for item in items)
        case Command(text):
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
            return f"{fence}sh\n{printable(text)}\n{fence}"
        case Table(columns, rows, align):
            rule = [":--" if side == "l" else "--:" for side in align.ljust(len(columns))[: len(columns)]]
            titles, *cells = ([_inline(cell) for cell in row] for row in [columns, *rows])
            return "\n".join(f"| {' | '.join(row)} |" for row in [titles, rule, *cells])
