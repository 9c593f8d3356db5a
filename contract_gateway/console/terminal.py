"""The status as a terminal shows it."""

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from contract_gateway.console.status import Status
from contract_gateway.recordings.names import printable

STYLES = {"good": "green", "warn": "yellow", "bad": "red"}


def render(status: Status, address: str | None) -> Group:
    headline = Text(status.headline, f"bold {STYLES[status.level]}")
    parts: list[RenderableType] = [Text.assemble(headline, "  ", _text(status.detail)), *map(_text, status.notes)]
    table = Table.grid(padding=(0, 2))
    for justify in ("left", "right", "left"):
        table.add_column(justify=justify, overflow="fold")
    for title, rows in status.tables.items():
        table.add_row()
        table.add_row(Text(title.capitalize(), "bold"))
        for row in rows:
            style = "" if row.level == "good" else STYLES[row.level]
            table.add_row(_text(f"  {row.name}"), _text(row.text), _text(row.note), style=style)
    return Group(*parts, table, *([Text(f"\nConsole: {address}")] if address else []))


def _text(words: str) -> Text:
    """Neither markup nor a terminal's control codes."""
    return Text(printable(words))
