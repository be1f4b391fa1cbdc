"""LangGraph on its SQLite checkpointer: `interrupt` parks a thread, and `Command(resume=...)` wakes it.

It runs as its docs show, on asyncio's own loop, or tuned: on uvloop, launching from a thread.
"""

import asyncio
import sys
from typing import TypedDict

import uvloop
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from tests.bench.contenders.serving import Load, launch

TUNED = "tuned" in sys.argv[2:]


class State(TypedDict, total=False):
    then: str
    event: str
    printed: str


async def wait(_):
    return {"event": interrupt("done")}


async def act(state):
    return {"printed": await launch(state["then"], TUNED)}


async def main(path):
    # The saver that its docs advise for concurrent callers. It sets WAL, and leaves `synchronous` at FULL.
    async with AsyncSqliteSaver.from_conn_string(path) as saver:
        builder = StateGraph(State).add_sequence([wait, act]).add_edge(START, "wait")
        graph = builder.compile(checkpointer=saver)

        def invoke(given, ticket):
            return graph.ainvoke(given, {"configurable": {"thread_id": ticket}}, durability="sync")

        async def park(then, ticket):
            assert "__interrupt__" in await invoke({"then": then}, ticket)

        async def wake(_, ticket):
            return (await invoke(Command(resume="done"), ticket))["printed"]

        await Load(park, wake).serve()


(uvloop if TUNED else asyncio).run(main(sys.argv[1]))
