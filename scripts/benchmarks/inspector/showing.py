"""From the address to the first painted graph, and from a click to the painted scope, by the page's clock."""

from collections.abc import Iterator
from contextlib import nullcontext
from statistics import median

import numpy as np

import opweave as ow
from benchmarks.inspector.browser import Figure, chromium

_LIMITS = {10_000: 1.0, 100_000: 5.0}
_OPENING_LIMIT, _OPENINGS = 300, 3
_NODES_PER_LAYER = 7.7  # about, in both passes

# Gives the time of the frame after the one that first has an element for the selector.
_PAINTED = """selector => new Promise(resolve => {
    const look = () => document.querySelector(selector)
        ? requestAnimationFrame(() => resolve(performance.now())) : requestAnimationFrame(look);
    look();
})"""
_OPEN = f"""async () => {{
    const toggle = [...document.querySelectorAll("[data-open]")].at(-1), started = performance.now();
    toggle.dispatchEvent(new MouseEvent("click", {{ bubbles: true }}));
    return await ({_PAINTED})(`[data-close="${{toggle.dataset.open}}"]`) - started;
}}"""


def rows(rounds: int) -> Iterator[Figure]:
    with chromium() as browser:
        for size, limit in _LIMITS.items():
            for scoped in (True, False):
                function, firsts, openings = _network(size, scoped), [], []
                for _ in range(rounds):
                    with ow.inspect(function) as inspector, browser.new_page() as page:
                        page.goto(inspector.url, wait_until="commit")
                        firsts.append(page.evaluate(_PAINTED, ".box") / 1000)
                        ops = page.locator(".pane .summary").all_text_contents()
                        openings.append(max(page.evaluate(_OPEN) for _ in range(_OPENINGS)))
                count = sum(int(text.split()[0].replace(",", "")) for text in ops)
                name = f"{count:,} nodes {'in' if scoped else 'without'} scopes"
                yield f"{name}: first paint", median(firsts), limit, "s"
                yield f"{name}: slowest of {_OPENINGS} groups opened", median(openings), _OPENING_LIMIT, "ms"


def _network(size: int, scoped: bool) -> ow.Function:
    """Residual layers and their gradient. They are drawn at random, so that no repeat makes it easy."""
    rng = np.random.default_rng(0)
    x = y = ow.input("x", ("batch", 8))
    activations = [ow.tanh, ow.sin, ow.nn.relu, ow.exp]
    for layer in range(round(size / _NODES_PER_LAYER)):
        names = f"stage{layer // 400}", f"block{layer // 20}", f"layer{layer}"
        stage, block, own = (ow.scope(name) if scoped else nullcontext() for name in names)
        with stage, block, own:
            weights, bias = ow.Variable(np.eye(8, dtype="f"), "w"), ow.Variable(np.zeros(8, "f"), "b")
            y = y + activations[rng.integers(len(activations))](y @ weights + bias)
    loss = ow.mean(y)
    return ow.compile([x], [loss, ow.gradients(loss, x)])
