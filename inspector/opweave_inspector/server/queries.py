"""The query parameters that several routes share."""

from typing import Annotated

from fastapi import Depends, Query

from opweave_inspector.schema import Table
from opweave_inspector.subject import Wants
from opweave_inspector.view.scene import Look

_MOST_IDS = 500
PlanQuery = Annotated[
    int | None, Query(ge=0, description="The graph as this plan runs it, 0 for the latest; else as written")
]


async def _look(
    plan: PlanQuery = None,
    opened: Annotated[
        list[str] | None,
        Query(max_length=_MOST_IDS, description="Groups to open or nodes to show, latest last"),
    ] = None,
    closed: Annotated[list[str] | None, Query(max_length=_MOST_IDS, description="Groups to close")] = None,
    around: Annotated[str | None, Query(description="Show only the neighbourhood of this box")] = None,
    hops: Annotated[int, Query(ge=1, le=8, description="The neighbourhood's reach")] = 2,
    reduced: Annotated[bool, Query(description="Open nothing but the latest group")] = False,
) -> Look:
    return Look(plan, tuple(opened or ()), tuple(closed or ()), around, hops, reduced)


async def _wants(
    table: Annotated[Table, Query(description="The table to include")] = "kernels",
    timeline: Annotated[bool, Query(description="Include the timeline")] = False,
    profiled: Annotated[bool, Query(description="Give the times of the last per-op profile")] = False,
    selected: Annotated[str | None, Query(description="Include the sizes of this box's tensors")] = None,
) -> Wants:
    return Wants(table, timeline, profiled, selected)


LookQuery = Annotated[Look, Depends(_look)]
WantsQuery = Annotated[Wants, Depends(_wants)]
