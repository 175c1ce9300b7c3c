"""django-unfold's settings: the menu, and the playground's warm palette."""

from collections.abc import Callable

from django.http import HttpRequest
from django.templatetags.static import static

WEIGHTS = (50, 100, 200, 300, 400, 500, 600, 700, 800, 900, 950)
BASE = "faf8f4 f3efe8 e6dfd4 d3cabc a1968a 756a5f 5c534a 453e37 2d2823 1b1815 12100e"
PRIMARY = "fff5ec ffe8d3 ffcda5 ffab6d ff8a3d f2701f c7380a a62e0b 85270f 6c2310 3a0e06"

PAGES = (
    {"title": "Live", "icon": "bolt", "link": "/admin/"},
    {"title": "Charts", "icon": "monitoring", "link": "/admin/charts/"},
    {"title": "Requests", "icon": "list", "link": "/admin/requests/"},
    {
        "title": "Agent",
        "icon": "waterfall_chart",
        "link": "/admin/runs/",
        "active": lambda request: request.path.startswith(("/admin/runs", "/admin/conversations")),
    },
    {"title": "Benchmarks", "icon": "speed", "link": "/admin/benchmarks/"},
    {"title": "Ceiling calculator", "icon": "calculate", "link": "/admin/ceiling/"},
)
USERS = {
    "title": "Users",
    "icon": "group",
    "link": "/admin/auth/user/",
    "permission": lambda request: request.user.has_perm("auth.view_user"),
}
ACCOUNT = {"title": "Keys and invitations", "icon": "key", "link": "/account", "active": False}
PLAYGROUND = {"title": "Playground", "icon": "code", "link": "/", "active": False}


def _shades(colours: str) -> dict[str, str]:
    return {str(w): f"#{colour}" for w, colour in zip(WEIGHTS, colours.split(), strict=True)}


def _static(path: str) -> Callable[[HttpRequest], str]:
    """Returns a function that gives a static file's URL, which isn't known while settings load."""
    return lambda _request: static(path)


UNFOLD = {
    "SITE_TITLE": "Hotloop",
    "SITE_HEADER": "Hotloop",
    "SITE_ICON": _static("hotloop/loop.svg"),
    "SITE_FAVICONS": [{"rel": "icon", "href": _static("hotloop/loop.svg")}],
    "SCRIPTS": [_static("accounts/resending.js")],
    "COLORS": {"base": _shades(BASE), "primary": _shades(PRIMARY)},
    "SIDEBAR": {
        "navigation": [
            {"items": [*PAGES]},
            {"separator": True, "items": [USERS, ACCOUNT, PLAYGROUND]},
        ]
    },
}
