"""Scripts that run in a process of their own."""

import os
import subprocess
import sys

HEAD = """
import gc, os, resource, signal, sys, threading, time
import numpy as np, opweave as ow
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job inherits it ignored
resident = lambda: int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize() / 2**20
"""


def start(script, *arguments, **environment):
    command = [sys.executable, "-c", HEAD + script, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=os.environ | environment, text=True, **pipes)


def finish(process, timeout=300):
    with process:
        try:
            output, errors = process.communicate(timeout=timeout)
        finally:
            process.kill()
    assert process.returncode == 0, f"status {process.returncode} after {output[-300:]}\n{errors[-3000:]}"
    return output.split()


def output(script, *arguments, **environment):
    return finish(start(script, *arguments, **environment))
