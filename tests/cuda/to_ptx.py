"""`python to_ptx.py NAME...` compiles those ops' kernels, and their gradients', for real GPUs without one.

It prints a line for each fault. The simulator and the compiler cannot share a process.
"""

import re
import sys
from types import SimpleNamespace

import numba.cuda.dispatcher
import numpy as np
from numba.cuda.compiler import (
    _compile_pyfunc_with_fixup,
)  # `compile_ptx`, which would do it all anew for each GPU

import opweave as ow
from opweave.checker import runs
from opweave.checker.checks import samples_of
from opweave.compiler import pipeline
from opweave.compiler.pipeline import optimise
from opweave.execution.device import device_named
from opweave.execution.partition import partition
from opweave.scalar.functions import ScalarFunctions
from opweave_cuda import driver, kernels, regions
from opweave_cuda.launches import Launch, flattened, launches_for

CAPABILITIES = (8, 0), (9, 0)
DOUBLE = re.compile(r"= (?:f(?:add|sub|mul|div|rem|cmp)[\w ]*|(?:tail )?call [\w ]*?) ?double\b")
done, faults = set(), []

# Device functions ask the driver what they are compiled for.
numba.cuda.dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=CAPABILITIES[0])


def compile_all(program, **options):
    """It stands in for the optimiser, and leaves the running to the CPU."""
    program = optimise(program, **options)
    for part in partition(program, list(map(device_named, ["cpu", "cuda"])), "cuda"):
        if part.device.name != "cuda":
            continue
        for launch in flattened(launches_for(part.program, driver.GPU, ScalarFunctions(), fuse=True)):
            if (function := kernels.python_function(launch.source)) not in done:
                done.add(function)
                compile_one(function, launch)
    return program


def compile_one(function, launch):
    try:
        library, _ = _compile_pyfunc_with_fixup(
            function, kernels.signature(launch.source), device=False, abi="numba", cc=CAPABILITIES[0]
        )
    except Exception as error:
        raise kernels.explained(launch.source, error) from error
    for major, minor in CAPABILITIES:
        ptx = library.get_asm_str(cc=(major, minor))
        assert f".target sm_{major}{minor}" in ptx
        assert ".entry" in ptx
    tensors = [x for item in launch.items for tensor in item.tensors for x in (tensor, *tensor.inputs)]
    # The PTX also has CUDA's own library, whose sinf reduces a huge argument in float64.
    if not any(x.dtype in ("f8", "c16") for x in tensors) and ".f64" in ptx:
        found = [
            line.strip() for text in library.llvm_strs for line in text.splitlines() if DOUBLE.search(line)
        ]
        assert not found, (
            f"float64 arithmetic in {[tensor.op.name for tensor in launch.items[0].tensors]}: {found[0]}"
        )


def training_step():
    layers = ow.train
    model = layers.Sequential(
        *(
            layers.Conv2D(32, 3),
            layers.BatchNorm(),
            ow.nn.relu,
            layers.MaxPool2D(2),
            layers.Conv2D(64, 3, strides=2),
        ),
        *(layers.Flatten(), layers.Dropout(), layers.Dense(10)),
    )
    x, labels = ow.input("x", (64, 28, 28, 1)), ow.input("labels", (64,), "int64")
    loss = ow.nn.softmax_cross_entropy(model(x, training=True), labels).mean()
    step = ow.compile([x, labels], loss, layers.Adam().updates(loss, model.variables), check_numerics=True)
    step(np.zeros(x.shape), np.zeros(64, int))


def every_dtype():
    for dtype in sorted(ow.graph.spec.DTYPES, key=str):
        x, places = ow.input("x", (4, 300), dtype), ow.input("places", (4,), "int64")
        found = [x @ x.T, x.max(0), ow.cumsum(x, 1), ow.segment_sum(x, places, 9), x * x + x, ow.sort(x)]
        found += [
            ow.nn.embedding.set_into(x, x, places),
            *(ow.astype(x, to) for to in ("?", "u1", "f2", "bfloat16", "f4", "c8")),
        ]
        ow.compile([x, places], found)(np.ones(x.shape, dtype), np.zeros(4, int))


def loops():
    def loss(w, xs, a):
        def step(h, x):
            h = ow.cond(x[0, 0] > 0, ow.tanh, ow.sin, h @ w + x)
            return h, h.sum()

        h, sums = ow.scan(step, xs[0], xs)
        grown = ow.while_loop(lambda y: y.sum() < 1e4, lambda y: y * y + a, a)
        powers = ow.fori_loop(1, 9, lambda i, y: ow.index_set(y, i, y[i - 1] * a[i]), a)
        return h.sum() + sums.sum() + grown.sum() + powers.sum()

    shapes = (32, 32), (5, 8, 32), (300,)
    ow.jit(ow.grad(loss, (0, 1, 2)))(*(np.ones(shape, "f") for shape in shapes))
    source = regions.integer_setter()
    compile_one(kernels.python_function(source), Launch((), source, 1, 1))


def op_named(name):
    plugin, _, short = name.partition(".")
    op = ow.published_ops(getattr(ow, plugin))[short]
    for sample in samples_of(op):
        order = min(1, op.checked_order) if op.differentiable or op.kind == "composite" else 0
        runs.build(op, sample, order, single=True).run()


if __name__ == "__main__":
    pipeline.optimise = compile_all
    for name in sys.argv[1:]:
        try:
            op_named(name) if "." in name else globals()[name]()
        except Exception as error:
            faults.append(name)
            print(f"{name}: {type(error).__name__}: {error}"[:600], flush=True)
    print(f"{len(done)} kernels", file=sys.stderr)
    sys.exit(bool(faults) or not done)
