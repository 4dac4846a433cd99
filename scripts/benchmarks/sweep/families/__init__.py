"""Cases for the libraries of ops. Each module has a list `CASES`, and imports no engine:

    both(
        "special gammaln",
        Spelled(
            lambda ow, x: ow.special.gammaln(x),
            jax=lambda jax, x: jax.scipy.special.gammaln(x),
            torch=lambda torch, x: torch.lgamma(x),
            tf=lambda tf, x: tf.math.lgamma(x),
        ),
        positive(1024, 1024),
    )

`python -m benchmarks.sweep.worker ENGINE SECONDS LINE...` times single lines on one engine.
"""

import importlib
import pkgutil

from benchmarks.sweep.case import Case


def cases() -> list[Case]:
    modules = (importlib.import_module(f"{__name__}.{one.name}") for one in pkgutil.iter_modules(__path__))
    return [case for module in modules for case in module.CASES]
