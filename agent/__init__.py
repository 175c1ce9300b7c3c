"""The coding agent, which does a task on a copy of a project and tests it. See docs/agent.md.

On files held in memory:

    with inference.client.Client(redis_url) as client:
        project = Project.from_files({"cart.py": code, "test_cart.py": tests})
        result = run_agent(project, client, "Make the tests pass", emit=print)
    files.update(result.changes)  # empty unless the status is "passed" or "unverified"

On a folder:

    project = Project.from_folder("~/code/shop")
    result = run_agent(project, client, budget=Budget(attempts=50), cancel=event)
    sys.stdout.buffer.write(result.patch)
    apply(project, result)  # writes `result.changes`, unless a file has changed meanwhile

`emit` gets a `Step` for each step of the loop, and between them a `Writing` for each piece of a
reply. All four calls raise `AgentError`, with a message for the user, on input that can't be used.
`agent.sandbox.self_test` says beforehand whether this machine can run code safely.
"""

from agent.budget import Budget
from agent.errors import AgentError
from agent.events import Event, Result, Status, Step, Turn, Writing
from agent.models.client import ModelClient
from agent.policy import Permissions
from agent.run import run_agent
from agent.workspace.project import Project
from agent.workspace.writing import apply

__all__ = [
    "AgentError",
    "Budget",
    "Event",
    "ModelClient",
    "Permissions",
    "Project",
    "Result",
    "Status",
    "Step",
    "Turn",
    "Writing",
    "apply",
    "run_agent",
]
