"""The layout process. It reads lines of `[dot, seconds]` and answers each with a line of JSON.

It runs as a script, so it imports neither opweave nor the user's `__main__`.
"""

import json
import signal
import sys

import pygraphviz


def main() -> None:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    for line in sys.stdin:
        dot, seconds = json.loads(line)
        # The alarm ends the process inside Graphviz's C code, and even if the parent is gone.
        signal.setitimer(signal.ITIMER_REAL, seconds)
        placed = pygraphviz.AGraph(string=dot).draw(format="json0", prog="dot")
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(json.dumps(json.loads(placed)), flush=True)


if __name__ == "__main__":
    main()
