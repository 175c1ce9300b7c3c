"""Django's settings, worked out from `Config`."""

import secrets
import warnings
from operator import attrgetter

from django.utils.log import CallbackFilter

from playground import assets, limits
from playground.config import Config
from playground.databases import describe_database
from playground.telemetry.dashboard import theme

HOTLOOP = Config.from_environment()

# A new key is kept only by playground.commands.database, and only if the database has none.
SECRET_KEY = HOTLOOP.folder.secret_key() or secrets.token_urlsafe(48)
ALLOWED_HOSTS = ["*"]  # playground.accounts.gate checks Host, for websockets too
ROOT_URLCONF = "playground.urls"
USE_I18N = False
TIME_ZONE = "UTC"

INSTALLED_APPS = [
    "unfold",  # before the admin, whose templates it replaces
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_ace",
    "playground.accounts",
    "playground.api",
    "playground.installation",
    "playground.runs",
    "playground.telemetry",
    "playground.workspaces",
]

MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "playground.content_policy.content_security_policy",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [assets.ROOT / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

UNFOLD = theme.UNFOLD

# Logins, to the playground and the dashboard alike.
AUTHENTICATION_BACKENDS = ["playground.accounts.throttle.ThrottledBackend"]
LOGIN_URL = "/login"
LOGIN_REDIRECT_URL = "/admin/"
# Cookies know no ports, so on localhost the usual name is shared with every other Django site.
SESSION_COOKIE_NAME = "hotloop_session"
SESSION_COOKIE_AGE = int(limits.SESSION_AGE.total_seconds())
PASSWORD_RESET_TIMEOUT = 24 * 3600  # of a link that signs its user in
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("MinimumLength", "CommonPassword")
]

# Behind a proxy. playground.accounts.gate tells Django which requests came by HTTPS.
CSRF_TRUSTED_ORIGINS = [HOTLOOP.public_origin] if HOTLOOP.public_origin else []
if HOTLOOP.public_origin and HOTLOOP.public_origin.startswith("https://"):
    SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = True
    SECURE_SSL_HOST = HOTLOOP.public_origin.removeprefix("https://")
    SECURE_REDIRECT_EXEMPT = ["^health$"]
    SECURE_HSTS_SECONDS = int(limits.HTTPS_ONLY_AGE.total_seconds())
    # These ask for HSTS on every subdomain, and in browsers' built-in lists: not ours to promise.
    SILENCED_SYSTEM_CHECKS = ["security.W005", "security.W021"]

DATABASES = {"default": describe_database(HOTLOOP)}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

# Files are served from where they lie, so an installation has no collectstatic step. Their address
# names their version, so browsers keep them for good, and never mix modules of two versions.
STATIC_URL = f"/static/{assets.static_version()}/"
STATICFILES_DIRS = [assets.ROOT / "static"]
WHITENOISE_USE_FINDERS = True
WHITENOISE_IMMUTABLE_FILE_TEST = ".*"
# WhiteNoise reads files synchronously. Django then holds each in memory, which is fine for ours.
warnings.filterwarnings("ignore", message="StreamingHttpResponse must consume synchronous")

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "{asctime} {levelname} {name}: {message}", "style": "{"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    # Django logs every 404 and 503 as well, and /health answers 503 all through a model's load.
    "filters": {"crashes": {"()": CallbackFilter, "callback": attrgetter("exc_info")}},
    "loggers": {
        "django": {"handlers": [], "level": "WARNING"},
        "django.request": {"filters": ["crashes"]},
    },
}
