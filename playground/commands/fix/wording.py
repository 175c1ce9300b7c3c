"""A run's figures and its trustworthiness, in words for a terminal or an editor."""

from dataclasses import replace

from agent import Event, Result, Step

_TRUST = {
    "tests": "Tested: a test of yours failed before this change, and passes now.",
    "own_test": "Partly tested: only a test that the agent wrote shows that this works. "
    "Read that test too.",
    "review": "Only reviewed: no test shows that this does what you asked. Read it yourself.",
}


def trust(result: Result) -> str:
    """Returns how far to trust the result's diff, or an empty string if it has none."""
    if result.brings_change:
        return _TRUST[result.evidence or "review"]
    return "Not finished: this is only the best try, and can't be written." if result.diff else ""


def as_draft(event: Event) -> Event:
    """Marks an edit to the agent's copy, so that it isn't taken for a write to the user's file."""
    if isinstance(event, Step) and event.phase == "edit":
        return replace(event, summary=f"[draft] {event.summary}")
    return event


def totals(result: Result) -> str:
    """Returns the figures of a whole run, or an empty string if the model was not asked."""
    if not result.attempts:
        return ""
    counts = [count(result.attempts, "attempt"), count(result.test_runs, "test run")]
    return ", ".join([*counts, figures(result.tokens, result.tokens_per_second, result.seconds)])


def figures(tokens: int, tokens_per_second: float | None, seconds: float) -> str:
    duration = f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"
    if not tokens:
        return duration
    rate = f" at {speed(tokens_per_second)}" if tokens_per_second else ""
    return f"{count(tokens, 'token')}{rate}, {duration}"


def speed(tokens_per_second: float) -> str:
    return f"{tokens_per_second:,.{int(tokens_per_second < 100)}f} tokens/s"


def count(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'' if number == 1 else 's'}"
