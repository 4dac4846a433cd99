"""`ow.importing`, with a stand-in for another framework."""

import functools
from dataclasses import dataclass, field

import numpy as np

import opweave as ow

X = np.array([1.0, 2.0])


@dataclass
class Doubling:
    """Rules that are twice the derivatives of `a * b` and `a + b`, and note what they are asked."""

    name: str = "doubling"
    is_derivative: bool = False
    asked: list = field(default_factory=list)

    def gradients(self, xs, saved, upstream, wanted):
        self.asked.append(([dy is not None for dy in upstream], list(wanted)))
        return [saved[0] * upstream[0], None]

    def tangents(self, xs, tangents):
        self.asked.append([tangent is not None for tangent in tangents])
        return [2 * xs[1] * tangents[0], None]

    def __call__(self, a, b):
        b = ow.as_tensor(b)
        self.asked.append(ow.importing.are_differentiated([a, b]))
        return ow.importing.with_rules(self, [a, b], [a * b, a + b], [2 * b])


def test_a_gradient_rule_is_told_what_is_given_and_wanted():
    rules = Doubling()
    assert ow.grad(lambda a: rules(a, X + 2)[0].sum())(X).tolist() == [6, 8]
    assert rules.asked == [[True, False], ([True, False], [True, False])]


def test_a_tangent_rule_is_told_what_is_zero():
    rules = Doubling()
    _, tangents = ow.jvp(lambda a: rules(a, X + 2), (X,), (X,))
    assert [tangent.tolist() for tangent in tangents] == [[6, 16], [0, 0]]
    assert rules.asked[1:] == [[True, False]]


def test_the_classes_of_a_tree_library_become_trees():
    class Box:
        def __init__(self, content):
            self.content = content

    @dataclass
    class Scaled:
        box: Box
        scale: float

    class Library:
        def has(self, kind):
            return kind in (Box, Scaled)

        def taken_apart(self, box):
            return [box.content], None

        def put_together(self, _structure, children):
            return Box(*children)

        def static_fields(self, _instance):
            return ["scale"]

    assert type(ow.tree_leaves(Box(X))[0]) is Box
    ow.importing.register_tree_library(Library())
    found = ow.grad(lambda tree: (tree.box.content * tree.scale).sum())(Scaled(Box(X), 3.0))
    assert (found.box.content.tolist(), found.scale) == ([3, 3], 3.0)


def test_jit_hands_calls_to_a_functions_own_but_not_those_of_a_wrapper():
    def own(numbers, names):
        return lambda args, _kwargs: NotImplemented if isinstance(args[0], ow.Tensor) else (numbers, names)

    f = ow.importing.with_own_jit(lambda x, n=2: x * n, own)
    assert ow.jit(f, static_argnums=1)(X, 3) == ({1}, {"n"})
    assert ow.jit(f)(ow.Variable(X)).tolist() == [2, 4]
    assert ow.jit(functools.wraps(f)(lambda x: -f(x)))(X).tolist() == [-2, -4]
