"""One spelling for a joint that datasets, drivers and robot descriptions each spell their own way."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

_DECORATED = re.compile(r"(?:(?:main|follower|leader)[_/])?(.+?)(?:_joint)?(?:[._/]pos(?:ition)?)?", re.DOTALL)


def canonical(name: str) -> str:
    """`gripper` for `main_gripper`, `gripper.pos` or `gripper_joint`. `left_`, `right_` and `.vel` stay."""
    match = _DECORATED.fullmatch(name)
    return match[1] if match else name


def canonical_names(names: Sequence[str]) -> tuple[str, ...]:
    """Each name made canonical, except those that would then clash, such as `leader_gripper` and `follower_gripper`."""
    short = [canonical(name) for name in names]
    uses = Counter(short)
    return tuple(new if uses[new] == 1 else old for old, new in zip(names, short, strict=True))


def spans(indices: Iterable[int]) -> str:
    """Episode indices as `--episodes` takes them: `0-14,17`."""
    runs: list[list[int]] = []
    for index in sorted(set(indices)):
        if runs and index == runs[-1][1] + 1:
            runs[-1][1] = index
        else:
            runs.append([index, index])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)


def printable(text: str) -> str:
    """With control characters spelt out, so that a name from a recording cannot drive the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
