"""The `plan` tool."""

from dataclasses import replace
from typing import Literal

from pydantic import BaseModel

from agent import limits
from agent.errors import AgentError
from agent.tools import showing
from agent.tools.own_test import write_own_test
from agent.tools.work import PlannedStep, Work


class Step(BaseModel):
    goal: str
    tool: Literal["edit", "write", "rename", "move", "delete"]
    path: str


def plan(work: Work, steps: list[Step]) -> str:
    """Say what you will change, a step for each file. Reading and testing are not steps."""
    if not 0 < len(steps) <= limits.PLAN_STEPS:
        raise AgentError(f"A plan has from 1 to {limits.PLAN_STEPS} steps.")
    planned: dict[object, PlannedStep] = {}
    refusals = []
    for step in (_as_it_can_be_done(work, step) for step in steps):
        if problem := work.task.policy.path_problem(step.path, work.version):
            refusals.append(problem)
            continue
        # One rewrite of a file makes all of its changes.
        key = step.path if step.tool in ("edit", "write", "delete") else step
        goals = dict.fromkeys([*([planned[key].goal] if key in planned else []), step.goal])
        planned[key] = replace(planned.get(key, step), goal=" ".join(goals))
    if not planned:
        raise AgentError(" ".join(refusals))
    is_first = not work.has_plan and not work.dead_ends
    work.has_plan, work.steps = True, list(planned.values())
    work.journal.step("plan", "The plan:", map(str, work.steps))
    if is_first:
        write_own_test(work)
    edited = (step.path for step in work.steps if step.tool in ("edit", "move"))
    shown = showing.files(work, edited, limits.RESULT_CHARACTERS)
    return "\n".join(["The user has seen the plan.", *refusals, *shown])


def _as_it_can_be_done(work: Work, step: Step) -> PlannedStep:
    """Models say `write` for a file that exists, and `edit` for one that doesn't."""
    path, tool = showing.plain(step.path), step.tool
    if tool in ("edit", "write"):
        tool = "edit" if path in work.version else "write"
    return PlannedStep(step.goal.strip(), tool, path)
