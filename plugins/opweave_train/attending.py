"""Multi-head attention, and the cache that lets it take one token at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

import opweave as ow
from opweave_train import arguments
from opweave_train.dense import Dense
from opweave_train.dropping import Dropout
from opweave_train.layer import Layer


class KeyValueCache:
    """The keys and values of up to `length` earlier tokens, for every attention layer that it is given to.

    Each call of a compiled function appends its tokens. One that would pass `length` raises IndexError.
    """

    def __init__(self, length: int) -> None:
        self.length = arguments.count("KeyValueCache", "length", length)
        self.filled = ow.Variable(0, "cached tokens", "int64")
        self._stores: list[ow.Variable] = []

    def positions(self, tokens: Any) -> ow.Tensor:
        """Where the next `tokens` tokens stand in the whole sequence."""
        return self.filled + ow.arange(tokens)

    def reset(self) -> None:
        """Start a new sequence."""
        self.filled.assign(0)
        for store in self._stores:  # a masked infinity would still spoil a sum
            store.assign(np.zeros(store.shape, store.dtype))

    def new_store(self, name: str, like: ow.Tensor) -> ow.Variable:
        """Room for `length` tokens, where `like` is `(..., tokens, features)`."""
        shape = (*like.shape[:-2], self.length, like.shape[-1])
        if not all(isinstance(size, int) for size in shape):
            raise ow.ShapeError(
                f"KeyValueCache: the batch must have a fixed size, but the {name} are {like.shape}"
            )
        self._stores.append(ow.Variable(np.zeros(shape, like.dtype), f"cached {name}"))
        return self._stores[-1]

    def extended(self, store: ow.Variable, new: ow.Tensor) -> ow.Tensor:
        """`store` with `new` after the tokens so far, which is also what it holds at the next call."""
        whole = ow.dynamic_update_slice(store, new, [*[0] * (new.ndim - 2), self.filled, 0])
        marked = ow.with_update(whole, self.filled, lambda _: self.filled + new.shape[-2])
        return ow.with_update(marked, store, lambda _: whole)


class RotaryEmbedding(Layer):
    """`ow.nn.rotary_embedding`, called as `layer(x, positions=None)`."""

    def __init__(
        self, base: float = 10000.0, *, interleaved: bool = False, features: int | None = None, **options: Any
    ) -> None:
        super().__init__(**options)
        self.arguments = arguments.positive(self._title, "base", base), interleaved, features

    def forward(self, x: ow.Tensor, positions: Any = None, *, training: Any) -> ow.Tensor:
        return ow.nn.rotary_embedding(x, positions, *self.arguments)


class Attention(Layer):
    """From `(..., tokens, features)` to the same shape, or to `features` if that is given.

    `layer(x, context=None, mask=None, cache=None)` takes queries from `x`, and keys and values from
    `context` or else `x`. `mask` is that of `ow.nn.attention`, and broadcasts to `(..., heads, queries,
    keys)`. `dropout` acts on the attention weights. With fewer `key_heads`, a run of query heads shares each
    key and value. `rotary` is a `RotaryEmbedding` for the queries and keys. The other options are `Dense`'s.
    """

    def __init__(
        self,
        heads: int,
        features: int | None = None,
        *,
        causal: bool = False,
        dropout: float = 0.0,
        key_heads: int | None = None,
        rotary: RotaryEmbedding | None = None,
        name: str | None = None,
        dtype: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(name=name, dtype=dtype)
        self.heads, self.causal = arguments.count(self._title, "heads", heads), causal
        self.width = None if features is None else arguments.count(self._title, "features", features)
        self.key_heads = heads if key_heads is None else arguments.count(self._title, "key_heads", key_heads)
        if heads % self.key_heads:
            raise ValueError(f"{self._title}: {heads} heads do not divide among {key_heads} key_heads")
        if rotary is not None:
            arguments.function(self._title, "rotary", rotary, "ow.train.RotaryEmbedding()")
        self.rotary = rotary
        self.dropout, self._options = Dropout(dropout), options
        Dense(1, **options)  # so that a wrong option raises here
        self._cached: dict[KeyValueCache, Any] = {}

    def build(self, x: ow.Tensor) -> None:
        width = self.width or self.features(x)
        if width % self.heads:
            raise ow.ShapeError(f"{self._title}: {width} features do not divide into {self.heads} heads")
        shared = width // self.heads * self.key_heads
        self.query, self.key, self.value, self.output = (
            Dense(units, **self._options) for units in (width, shared, shared, width)
        )

    def parts(self) -> Any:
        return ((name, part) for name, part in super().parts() if not name.startswith("_cached"))

    def forward(
        self,
        x: ow.Tensor,
        context: Any = None,
        *,
        training: Any,
        mask: Any = None,
        cache: KeyValueCache | None = None,
    ) -> ow.Tensor:
        source = x if context is None else ow.as_tensor(context, self.dtype)
        if min(x.ndim, source.ndim) < 2:
            raise ow.ShapeError(
                f"{self._title}: needs the axes tokens and features (x: {x.shape}, context: {source.shape})"
            )
        query, key, value = map(self._by_head, (self.query(x), self.key(source), self.value(source)))
        if self.rotary is not None:
            positions = None if cache is None else cache.positions(x.shape[-2])
            query, key = self.rotary(query, positions), self.rotary(key, positions)
        causal = self.causal
        if cache is not None:
            if context is not None or not causal:
                raise ValueError(f"{self._title}: a cache is for causal attention of x to itself")
            if cache not in self._cached:
                self._cached[cache] = cache.new_store("keys", key), cache.new_store("values", value)
            key, value = map(cache.extended, self._cached[cache], (key, value))
            seen = cache.positions(x.shape[-2])[:, None] >= ow.arange(cache.length)
            causal, mask = False, seen if mask is None else _both(seen, ow.as_tensor(mask))
        if all(isinstance(switch, ow.Tensor) or switch for switch in (self.dropout.rate, training)):
            weights = self.dropout(ow.nn.attention_weights(query, key, mask, causal), training=training)
            y = ow.nn.grouped_matmul(weights, value)
        else:
            y = ow.nn.attention(query, key, value, mask, causal)
        y = ow.swapaxes(y, -2, -3)
        return self.output(ow.reshape(y, (*y.shape[:-2], self.output.units)))

    def _by_head(self, x: ow.Tensor) -> ow.Tensor:
        features = self.query.units // self.heads
        return ow.swapaxes(ow.reshape(x, (*x.shape[:-1], x.shape[-1] // features, features)), -2, -3)


def _both(seen: ow.Tensor, mask: ow.Tensor) -> ow.Tensor:
    return seen & mask if mask.dtype == bool else ow.where(seen, mask, -np.inf)
