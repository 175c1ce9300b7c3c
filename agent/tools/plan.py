"""The `plan` tool, which records the steps of a change and shows them to the user."""

from dataclasses import replace
from typing import Literal

from pydantic import BaseModel

from agent import limits
from agent.errors import AgentError
from agent.state import PlannedStep, RunState
from agent.tools import render
from agent.tools.own_test import write_own_test


class Step(BaseModel):
    goal: str
    tool: Literal["edit", "write", "rename", "move", "delete"]
    path: str


def plan(state: RunState, steps: list[Step]) -> str:
    """Say what you will change, a step for each file. Reading and testing are not steps."""
    if not 0 < len(steps) <= limits.PLAN_STEPS:
        raise AgentError(f"A plan has from 1 to {limits.PLAN_STEPS} steps.")
    planned: dict[object, PlannedStep] = {}
    refusals = []
    for step in (_normalized(state, step) for step in steps):
        if problem := state.task.policy.path_problem(step.path, state.version):
            refusals.append(problem)
            continue
        # One rewrite of a file makes all of its changes.
        key = step.path if step.tool in ("edit", "write", "delete") else step
        goals = dict.fromkeys([*([planned[key].goal] if key in planned else []), step.goal])
        planned[key] = replace(planned.get(key, step), goal=" ".join(goals))
    if not planned:
        raise AgentError(" ".join(refusals))
    is_first = not state.has_plan and not state.dead_ends
    state.has_plan, state.steps = True, list(planned.values())
    state.events.step("plan", "The plan:", map(str, state.steps))
    if is_first:
        write_own_test(state)
    edited = (step.path for step in state.steps if step.tool in ("edit", "move"))
    shown = render.files(state, edited, limits.RESULT_CHARACTERS)
    return "\n".join(["The user has seen the plan.", *refusals, *shown])


def _normalized(state: RunState, step: Step) -> PlannedStep:
    """Returns the step with `edit` if its file exists and else `write`. Models mix them up."""
    path, tool = render.plain(step.path), step.tool
    if tool in ("edit", "write"):
        tool = "edit" if path in state.version else "write"
    return PlannedStep(step.goal.strip(), tool, path)
