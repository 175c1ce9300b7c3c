"""Writes figures, times and names in templates."""

from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from django import template
from django.utils.html import format_html, json_script

from playground.telemetry.analysis.runs import SOLVED, UNJUDGED
from playground.telemetry.analysis.units import is_over_ceiling, show
from playground.telemetry.dashboard.plots import Plot
from playground.telemetry.models import Ending

register = template.Library()
register.filter("show", show)

GUEST_CHARACTERS = 14


@register.filter
def when(moment: datetime | float) -> str:
    """Returns a <time> in UTC, which static/dashboard/format.js rewrites in the browser's zone."""
    if not isinstance(moment, datetime):
        moment = datetime.fromtimestamp(moment, UTC)
    iso, plain = moment.isoformat(timespec="seconds"), f"{moment:%Y-%m-%d %H:%M:%S} UTC"
    html: str = format_html('<time datetime="{}" title="{}">{}</time>', iso, plain, plain)
    return html


@register.filter
def percent(share: float) -> str:
    """Returns a share as a CSS percentage."""
    return f"{share:.3%}"


@register.filter
def over_ceiling(share: float | None) -> bool:
    return bool(is_over_ceiling(share or 0))


@register.filter
def precision(served: Any) -> str:
    """Returns the precision of the weights and KV cache of a worker, a request or a benchmark."""
    cache = f", {served.kv_dtype} KV cache" if served.kv_dtype else ""
    return f"{served.dtype}{cache}"


@register.filter
def who(owner: str) -> str:
    """Returns a user's name, shortened for a guest, whose name is a long hash."""
    return owner[:GUEST_CHARACTERS] if owner.startswith("guest-") else owner


@register.filter
def ending(value: str) -> str:
    return str(dict(Ending.choices).get(value, value))


@register.filter
def status_badge(status: str) -> str:
    tone = "good" if status == SOLVED else "" if status in UNJUDGED else "bad"
    html: str = format_html('<span class="badge {}">{}</span>', tone, status)
    return html


@register.filter
def points(plot: Plot) -> str:
    html: str = json_script(asdict(plot))
    return html
