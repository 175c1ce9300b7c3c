"""Records the user's review of a workspace's runs: decisions on changes, and going back."""

from collections.abc import Sequence
from typing import Literal

from django.db.models import Q, QuerySet

from playground.errors import WorkspaceError
from playground.runs.changes import Decision, FileChange, changes_of, with_decisions
from playground.runs.models import Run, State
from playground.workspaces import store


def decide(
    run: Run, path: str, keys: Sequence[str] | None, choice: Decision | Literal["undone"]
) -> None:
    """Records a choice on some parts of a file's change, or with no `keys` on all of it.

    An accepted part is in the file, so it becomes rejected only by being `undone`.
    """
    with store.changing_runs(run.workspace):
        run.refresh_from_db()
        change = find_change(run, path)
        if unknown := set(keys or ()) - set(change.keys):
            message = f"The change to {path} has no part {min(unknown)[:40]!r}."
            raise WorkspaceError("invalid_request", message)
        if run.undone and choice == "accepted":
            raise WorkspaceError("changed", "This turn has been taken back. Ask for it again.")
        settled = change.keys_that_are("accepted", run.decisions) if choice == "rejected" else []
        decision: Decision = "accepted" if choice == "accepted" else "rejected"
        more = dict.fromkeys(keys or change.keys, decision)
        for key in settled:
            more.pop(key, None)
        _keep_for_going_back(run)
        run.decisions = with_decisions(run.decisions, change, more)
        run.save(update_fields=["decisions"])


def go_back(run: Run, *, discard_edits: bool) -> None:
    """Takes this turn and the later ones out of their conversation.

    The page undoes their accepted changes first, merging as it goes. With `discard_edits` there
    is no need: every file becomes what this run was given.
    """
    with store.changing_runs(run.workspace):
        # By place in the order, since SQLite doesn't compare its own times and Python's alike.
        order = list(run.workspace.runs.order_by("created").values_list("id", flat=True))
        since = Run.objects.filter(id__in=order[order.index(run.id) :])
        turns = since.filter(Q(conversation=run.conversation_id) | Q(id=run.id))
        if (since if discard_edits else turns).exclude(state=State.ENDED).exists():
            raise WorkspaceError("changed", "The agent is at work. Stop it, and then go back.")
        if discard_edits:
            store.restore(run.workspace, run.given_contents())
            _restore_decisions(run, since)
        elif any(map(_has_accepted, turns.values_list("decisions", flat=True))):
            message = "Another tab has just accepted a change. Go back once more."
            raise WorkspaceError("changed", message)
        turns.update(undone=True)


def find_change(run: Run, path: str) -> FileChange:
    if found := next((change for change in changes_of(run) if change.path == path), None):
        return found
    raise WorkspaceError("no_such_file", "This run did not change that file.")


def _has_accepted(decisions: dict[str, str | dict[str, str]]) -> bool:
    return any(
        "accepted" in ([made] if isinstance(made, str) else made.values())
        for made in decisions.values()
    )


def _keep_for_going_back(run: Run) -> None:
    """Saves this run's decisions, as they were when the newest run began, on the newest run."""
    newest = run.workspace.runs.latest("created")
    if newest != run and run.id.hex not in newest.earlier_decisions:
        newest.earlier_decisions[run.id.hex] = run.decisions
        newest.save(update_fields=["earlier_decisions"])


def _restore_decisions(run: Run, since: QuerySet) -> None:
    """Makes the decisions on all of the workspace's runs what they were when `run` began."""
    for kept in list(since.order_by("-created").values_list("earlier_decisions", flat=True)):
        for key, decisions in kept.items():
            run.workspace.runs.filter(id=key).update(decisions=decisions)
    since.update(decisions={})
