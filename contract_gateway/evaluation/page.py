"""Writes one HTML file that needs nothing else. Every report is a template that extends `base.html`."""

import base64
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from jinja2 import Environment, PackageLoader, StrictUndefined

from contract_gateway.contract import images
from safety_gate.errors import Refusal
from safety_gate.layout import Pixels


def _plotly() -> str:
    from plotly.offline import get_plotlyjs

    return str(get_plotlyjs())


templates = Environment(
    loader=PackageLoader("contract_gateway.evaluation"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.globals["plotly"] = _plotly


def data_url(picture: Pixels, quality: int) -> str:
    """An RGB picture as the `src` of an image."""
    return f"data:image/jpeg;base64,{base64.b64encode(images.to_jpeg(picture, quality).data).decode()}"


@contextmanager
def drafting(path: Path) -> Iterator[TextIO]:
    """A file that takes the place of `path` only once it is whole. A bad path is refused before any work is done."""
    path = path.expanduser()
    # An earlier report is replaced, but a slip of the hand must not replace a gate or a recording.
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise Refusal(f"A report is a file whose name ends in .html, and {path} is not. Choose another name.")
    draft = path.with_name(f".report-{secrets.token_hex(4)}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = draft.open("x", encoding="utf-8", errors="replace")
    except OSError as error:
        raise Refusal(f"Cannot write the report {path}: {error.strerror}. Choose another folder.") from None
    try:
        with file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def fill(file: TextIO, template: str, title: str, **context: object) -> None:
    """Only scripts that carry `nonce` run, and the page may fetch nothing."""
    file.writelines(templates.get_template(template).generate(context, title=title, nonce=secrets.token_hex(16)))


def render_page(path: Path, template: str, title: str, **context: object) -> None:
    """`template` is a file in `templates/` that extends `base.html`."""
    with drafting(path) as file:
        fill(file, template, title, **context)
