"""Progress and notes for people. They go to stderr, which leaves stdout to the result."""

from rich.console import Console
from rich.progress import Progress

console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)


def bars() -> Progress:
    return Progress(console=console, transient=True, disable=not console.is_terminal)
