"""Blocks as one self-contained HTML page."""

from html import escape

from ggufprobe.records.record import Record
from ggufprobe.render import terminal
from ggufprobe.render.document import Block


def draw(record: Record, blocks: list[Block]) -> str:
    body = escape(terminal.draw(blocks, 100))
    return f'<!doctype html><meta charset="utf-8"><title>ggufprobe {escape(record.command)}</title><pre>{body}</pre>\n'
