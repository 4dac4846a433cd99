"""Word embeddings by skip-gram with negative sampling. A step updates only the rows that it reads."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import typer
from texts import read_text

import opweave as ow

FEATURES, WINDOW, NEGATIVES, BATCH = 48, 3, 5, 256


def main(text: Path | None = None, epochs: int = 10) -> dict[str, list[str]]:
    ow.seed(0)
    words = re.findall(r"[^\W\d_]+", read_text(text).lower())
    counts = Counter(words)
    vocabulary = {word: n for n, (word, count) in enumerate(counts.most_common()) if count >= 5}
    # Very common words say little about their neighbours, so most of their occurrences are left out.
    kept = ow.host_rng().random(len(words)) < [(1e-3 * len(words) / counts[word]) ** 0.5 for word in words]
    ids = np.array([vocabulary[w] for w, keep in zip(words, kept, strict=True) if keep and w in vocabulary])
    pairs = np.concatenate([np.stack([ids[:-gap], ids[gap:]], 1) for gap in range(1, WINDOW + 1)])
    pairs = np.concatenate([pairs, pairs[:, ::-1]])

    meanings, contexts = (
        ow.train.Embedding(len(vocabulary), FEATURES, name=n) for n in ("meanings", "contexts")
    )
    pair = ow.input("pair", ("batch", 2), "int64")
    strangers = ow.take(ids, ow.random.integers(len(ids), size=(pair.shape[0], NEGATIVES)))
    others = contexts(ow.concatenate([pair[:, 1:], strangers], 1))
    scores = ow.sum(meanings(pair[:, :1]) * others, -1)
    losses = ow.sum(ow.nn.sigmoid_cross_entropy(scores, ow.arange(1 + NEGATIVES) == 0), 1)
    sgd = ow.train.SGD(ow.train.linear_decay(0.05, epochs * len(pairs) // BATCH))
    step = ow.compile(
        [pair], losses.mean(), sgd.updates(losses, meanings.variables + contexts.variables), name="train"
    )
    ow.train.fit(step, pairs, epochs=epochs, batch_size=BATCH)

    vectors = meanings.table.numpy()
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    known = list(vocabulary)
    nearest = {
        word: [known[n] for n in np.argsort(vectors @ -vectors[row])[1:6]]
        for word, row in list(vocabulary.items())[:300]
    }
    for word in list(nearest)[::20]:
        print(f"{word}: {', '.join(nearest[word])}")
    return nearest


if __name__ == "__main__":
    typer.run(main)
