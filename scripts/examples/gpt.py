"""A character-level GPT, which samples one token at a time with a key-value cache."""

from pathlib import Path
from typing import Any

import numpy as np
import typer
from texts import read_text

import opweave as ow

BATCH, HEADS = 16, 4


class Block(ow.train.Layer):
    def build(self, x: ow.Tensor) -> None:
        width = self.features(x)
        self.norm, self.attention = ow.train.LayerNorm(), ow.train.Attention(HEADS, causal=True)
        self.mlp = ow.train.Sequential(
            ow.train.LayerNorm(), ow.train.Dense(4 * width, ow.nn.gelu), ow.train.Dense(width)
        )

    def forward(self, x: ow.Tensor, *, training: bool, cache: Any = None) -> ow.Tensor:
        x = x + self.attention(self.norm(x), cache=cache)
        return x + self.mlp(x)


class GPT(ow.train.Layer):
    def __init__(self, letters: int, context: int, width: int, layers: int) -> None:
        super().__init__()
        self.letters, self.places = ow.train.Embedding(letters, width), ow.train.Embedding(context, width)
        self.blocks = [Block() for _ in range(layers)]
        self.head = ow.train.Sequential(ow.train.LayerNorm(), ow.train.Dense(letters))

    def forward(self, x: ow.Tensor, *, training: bool, cache: Any = None) -> ow.Tensor:
        places = cache.positions(x.shape[1]) if cache else ow.arange(x.shape[1])
        x = self.letters(x) + self.places(places)
        for block in self.blocks:
            x = block(x, cache=cache)
        return self.head(x)


def main(
    text: Path | None = None,
    steps: int = 2000,
    context: int = 128,
    width: int = 96,
    layers: int = 3,
    length: int = 600,
) -> str:
    ow.seed(0)
    alphabet, ids = np.unique(list(read_text(text)), return_inverse=True)
    model = GPT(len(alphabet), context, width, layers)
    window = ow.input("window", (BATCH, context + 1), "int64")
    loss = ow.mean(ow.nn.softmax_cross_entropy(model(window[:, :-1]), window[:, 1:]))
    adam = ow.train.AdamW(
        ow.train.warmup(ow.train.cosine_decay(4e-3, steps), 50), clip_norm=1, decays=lambda w: w.ndim > 1
    )
    step = ow.compile([window], loss, adam.updates(loss, model.variables), name="train")
    starts = ow.host_rng().integers(len(ids) - context, size=(steps * BATCH, 1))
    ow.train.fit(step, ids[starts + np.arange(context + 1)], batch_size=BATCH)

    cache, new = ow.train.KeyValueCache(context), ow.input("new", (1, "tokens"), "int64")
    draw = ow.compile([new], ow.random.categorical(model(new, cache=cache)[0, -1] / 0.7), name="sample")
    written = [ids[0]]
    while len(written) < length:
        fresh = written[-1:]
        if cache.filled.numpy() == context:  # start again from the last half
            cache.reset()
            fresh = written[-context // 2 :]
        written.append(draw([fresh]))
    print(sample := "".join(alphabet[written]))
    return sample


if __name__ == "__main__":
    typer.run(main)
