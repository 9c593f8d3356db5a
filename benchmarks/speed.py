"""`make bench-speed`: the product beside its peers, and at ten times the usual size. It wants a quiet machine.

The first run installs the peers under the user's cache folder. A key with `vs` is the peer's time over ours.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path


def parts(given: argparse.Namespace) -> dict[str, Callable[[], dict[str, object]]]:
    # Imported here, since every child process imports this file again.
    import link
    import speed_commands
    import speed_growth
    import speed_live
    import tick

    seed, data, quick = given.seed, given.data, given.quick
    turns, seconds, repeats = (30, 2, 1) if quick else (400, 12, 3)
    return {
        "link": lambda: link.measure(turns, ("lerobot", "openpi")),
        "step": lambda: tick.against_dam(seed, turns),
        "live": lambda: speed_live.measure(seed, seconds),
        "fit": lambda: speed_commands.fit(data, 1 if quick else 50),
        "start": lambda: speed_commands.start(repeats),
        "growth": lambda: speed_growth.measure(seed, *((100, 0.05) if quick else (500, given.bag_hours))),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="the folder of public recordings, for the fit part")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--quick", action="store_true", help="only shows that each part runs")
    parser.add_argument("--only", action="append", choices=("link", "step", "live", "fit", "start", "growth"))
    parser.add_argument("--bag-hours", type=float, default=0.5, help="the length of the long bag")
    given, found = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(XDG_STATE_HOME=scratch, ROS_DOMAIN_ID="97")
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or every start, ours or a peer's, would compile its imports
        for name, part in parts(given).items():
            if name in (given.only or [name]):
                start = time.monotonic()
                found |= (result := part())
                print(f"{name}, in {time.monotonic() - start:.0f} s: {json.dumps(result)}", file=sys.stderr)
    print(json.dumps(found))
