"""The layout process. It reads lines of `[dot, seconds]` and answers each with a line of JSON.

It runs as a script, so it imports neither opweave nor the user's `__main__`.
"""

import faulthandler
import json
import sys

import pygraphviz


def main() -> None:
    for line in sys.stdin:
        dot, seconds = json.loads(line)
        # This watchdog fires inside Graphviz's C code, and even if the parent is gone.
        faulthandler.dump_traceback_later(seconds, exit=True)
        placed = pygraphviz.AGraph(string=dot).draw(format="json0", prog="dot")
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(json.loads(placed)), flush=True)


if __name__ == "__main__":
    main()
