"""`make bench`: the gate's tick, the link and replay. DATA is the folder of public recordings, if you have it."""

import argparse
import json
from pathlib import Path

import link
import replay
import tick

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?")
    data = parser.parse_args().data
    print(json.dumps({"tick": tick.measure(), "link": link.measure(), "replay": replay.measure(data)}))
