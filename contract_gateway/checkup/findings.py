"""One result of a check, and the report of them all."""

from collections.abc import Sequence
from typing import Literal

import msgspec


class Finding(msgspec.Struct, frozen=True):
    """A problem keeps the arm from running as configured. A warning may."""

    level: Literal["ok", "warning", "problem"]
    check: str
    subject: str
    detail: str
    fix: str = ""


def ok(check: str, subject: str, detail: str) -> Finding:
    return Finding("ok", check, subject, detail)


def warning(check: str, subject: str, detail: str, fix: str) -> Finding:
    return Finding("warning", check, subject, detail, fix)


def problem(check: str, subject: str, detail: object, fix: str) -> Finding:
    return Finding("problem", check, subject, str(detail), fix)


def report(findings: Sequence[Finding]) -> str:
    lines = []
    for finding in findings:
        text = f"{finding.subject}: {finding.detail}" + (f"\nFix: {finding.fix}" if finding.fix else "")
        lines.append(f"{finding.level:8} {finding.check:12} " + text.replace("\n", "\n" + " " * 22))
    levels = [finding.level for finding in findings]
    return "\n".join([*lines, f"{levels.count('problem')} problem(s), {levels.count('warning')} warning(s)."])
