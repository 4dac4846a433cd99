"""An error as a place in the graph."""

from typing import NamedTuple

from opweave import Conflict, NumericsError
from opweave_inspector.measures.values import statistics
from opweave_inspector.schema import Problem
from opweave_inspector.view.details import MOST_LISTED, excerpt
from opweave_inspector.view.graph import Graph


class RaisedConflict(NamedTuple):
    message: str
    conflict: Conflict


def numerics_problem(error: NumericsError, graph: Graph) -> Problem:
    node, forward = (graph.node_for(t) if error.source else None for t in (error.tensor, error.forward))
    return Problem(
        kind="numerics",
        message=str(error),
        call=error.call,
        node=node.start if node else None,
        forward=forward.start if forward else None,
        source=excerpt(error.source),
        inputs=[statistics(name, array) for name, array in error.inputs[:MOST_LISTED]],
        result=statistics(error.tensor.name, error.value) if error.source else None,
    )


def conflict_problem(message: str, conflict: Conflict, graph: Graph) -> Problem:
    node = next(node.start for node in graph.nodes if node.role == "conflict")
    return Problem("conflict", message, None, node, node, excerpt(conflict.info.source), [], None)


def find_conflict(error: BaseException | None) -> RaisedConflict | None:
    """Return the message and conflict of an error, or of one that led to it."""
    seen = set()
    while error is not None and id(error) not in seen:
        if isinstance(conflict := getattr(error, "conflict", None), Conflict):
            return RaisedConflict(str(error), conflict)
        seen.add(id(error))
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return None
