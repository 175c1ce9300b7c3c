"""Tells which files hold secrets. Those reach neither a model nor the sandbox.

The agent and the language server both go by these rules, and the second needs only this package.
"""

import re

HEAD_BYTES = 64 << 10  # of a file, which is all that is looked at
TEMPLATES = frozenset(
    {"example", "sample", "template", "tmpl", "tpl", "dist", "defaults", "schema"}
)
CODE = frozenset(
    {
        *("py", "pyi", "js", "mjs", "cjs", "jsx", "ts", "mts", "cts", "tsx", "vue", "svelte", "go"),
        *("rs", "c", "h", "cc", "cpp", "hpp", "java", "kt", "scala", "rb", "php", "cs", "swift"),
    }
)
FOLDERS = frozenset({".ssh", ".aws", ".gnupg", ".kube", ".azure"})

_BY_NAME = re.compile(
    r"\.env([._-].+)?|.+\.env|\.envrc|\.dev\.vars|[._]netrc|\.git-credentials|\.pgpass|\.htpasswd"
    r"|id_(rsa|dsa|ecdsa|ed25519)(_sk)?|master\.key|\.vault[-_]?(token|pass(word)?)(\.txt)?"
    r"|.+\.(p12|pfx|jks|keystore|ppk|kdbx|tfstate|tfstate\.backup)"
    r"|\.?(secrets?|credentials)\.(json|ya?ml|toml|ini)|client_secret.*\.json"
)
# These are settings, and are secret only when they hold a token and not a reference to one.
_MAY_HOLD_TOKEN = re.compile(
    r"(.*/)?(\.npmrc|\.yarnrc(\.yml)?|\.pypirc|pip\.(conf|ini)|auth\.(json|toml)|\.?credentials"
    r"|\.cargo/config(\.toml)?|\.docker/config\.json|\.dockercfg|\.gitconfig|\.?bunfig\.toml"
    r"|gradle\.properties|\.my\.cnf|\.s3cfg|\.boto|.+\.tfvars)"
)
_SETTING = re.compile(
    rb"""(token|password|passwd|secret|_auth|"auth|authident|(access|api|secret)_?key)"""
    rb"""["']?[ \t]*[=:][ \t]*["']?[^\s"'$<{%]|://[^/\s:@]*:[^/\s@$]+@""",
    re.IGNORECASE,
)
_PRIVATE_KEY = re.compile(
    rb"-----BEGIN [A-Z ]*PRIVATE KEY( BLOCK)?-----(\s|\\[rn]|[\w-]+: .*)+[A-Za-z0-9+/]{40}"
)
# The tokens of GitHub, GitLab, AWS, Slack, Stripe, npm, PyPI, Google, Hugging Face and LLM hosts.
_TOKEN = re.compile(
    rb"\b(gh[pousr]_\w{36}|github_pat_\w{22}|glpat-[\w-]{20}|AKIA[A-Z0-9]{16}|xox[abprs]-[\w-]{20}"
    rb"|[sr]k_live_\w{20}|npm_\w{36}|pypi-[\w-]{50}|AIza[\w-]{35}|hf_[A-Za-z]{34}|sk-[\w-]{40})"
)
_SOUNDS_SECRET = re.compile(r"secret|credential|passw(or)?d|(^|[._-])(token|key)s?($|[._-])")
_SETTINGS_FILES = frozenset(
    {"json", "yaml", "yml", "toml", "ini", "cfg", "conf", "properties", "sh"}
)
_ASSIGNMENT = re.compile(rb"^[ \t]*(?:export[ \t]+)?([A-Za-z_]\w*)[ \t]*=", re.MULTILINE)


def holds_secrets(path: str, content: bytes, *, ignored: bool = False) -> bool:
    """Judges a file by its name and by the start of its content.

    A file that git ignores was kept from other people on purpose, so less evidence is enough.
    """
    *folders, name = path.lower().split("/")
    head, suffix = content[:HEAD_BYTES], name.rpartition(".")[2]
    if not FOLDERS.isdisjoint(folders):
        return True
    if suffix in CODE:
        named = name.partition(".")[0].strip("_") in ("secret", "secrets", "credentials")
        return ignored and bool(named or _TOKEN.search(head) or _PRIVATE_KEY.search(head))
    if b"PRIVATE KEY" in head and _PRIVATE_KEY.search(head) and suffix not in ("md", "rst"):
        return True
    if not TEMPLATES.isdisjoint(re.split(r"[._-]", name)):
        return False
    if _BY_NAME.fullmatch(name):
        return True
    if _MAY_HOLD_TOKEN.fullmatch(path.lower()):
        return _SETTING.search(head) is not None
    if not ignored:
        return False
    is_setting = suffix in _SETTINGS_FILES and _SETTING.search(head)
    return bool(is_setting or _SOUNDS_SECRET.search(name) or _TOKEN.search(head))


def variables_set_by(path: str, content: bytes) -> frozenset[str]:
    """Returns the names, and never the values, of the variables in a file such as `.env`."""
    if "env" not in path.rpartition("/")[2].lower():
        return frozenset()
    return frozenset(name.decode() for name in _ASSIGNMENT.findall(content[:HEAD_BYTES]))
