"""Keeps credentials out of an archive.

A string that holds the value of a credential in the environment is stored as a reference to that
variable. Any other string in a well-known credential's form is refused. The name of a Python
variable is never a clue, since `pad_token` is no secret.
"""

import os
import re
from functools import cached_property
from typing import Any

from achar._errors import SaveError
from achar._native.walk import Global, Recipe

_FROM_ENVIRONMENT = Global("achar._rebuild", "std_from_environment")

# For each kind: how it may begin, and a pattern for the rest.
_FORMS = {
    "a Hugging Face token": ("hf_", r"[A-Za-z0-9]{30}"),
    "a GitHub token": ("gho_ ghp_ ghr_ ghs_ ghu_ github_pat_", r"\w{30}"),
    "a GitLab token": ("glpat-", r"[\w-]{20}"),
    "an OpenAI or Anthropic key": ("sk-", r"(?:(?:admin|ant|or|proj|svcacct)-[\w-]{20}|\w{20})"),
    "an AWS access key": ("AKIA ASIA", r"(?=[A-Z]{0,15}\d)[A-Z\d]{16}(?![A-Z\d])"),
    "a Google key or token": ("AIza ya29.", r"[\w-]{35}"),
    "an Azure key": ("AccountKey=", r"[\w+/]{40}"),
    "a Slack token": ("xoxa- xoxb- xoxp-", r"\d[\w-]{20}"),
    "a Slack webhook": ("hooks.slack.com/services/", r"T\w+/B\w+/\w{20}"),
    "a Weights & Biases key": ("wandb_v1_", r"\w{30}"),
    "a service's API key": ("dapi gsk_ npm_ r8_ rk_live_ sk_live_ pypi-", r"[A-Za-z0-9]{24}"),
    "a JSON web token": ("eyJ", r"[\w-]{8,999}\.eyJ[\w-]{8,9999}\.[\w-]{16}"),
    "a private key": ("BEGIN", r"[A-Z ]{1,20}PRIVATE KEY-----(?:\s|\\n)+[\w+/=:,-]{8}"),
    "an authorization header": ("Bearer", r" (?=[\w.~+/-]{0,30}\d)[\w.~+/-]{20}"),
    "a password for HTTP": ("Basic", r" (?=\S{0,99}[\d=])(?:[A-Za-z0-9+/=]{4}){4,}$"),
    "a signed URL": ("Signature= sig=", r"[\w%+/~-]{24}"),
}
_PATTERNS = {
    kind: (starts.split(), f"(?<![A-Za-z0-9])(?:{'|'.join(map(re.escape, starts.split()))}){rest}")
    for kind, (starts, rest) in _FORMS.items()
} | {
    # Templates and examples, as in `://user:{password}@` and `://guest:guest@`, hold no secret.
    "a URL with a password": (
        ["@"],
        r"://([^\0- /:@]{0,99}):(?!(?i:\1|pass(?:word|wd)?|pwd|secret|tiger|[x*]+)@|%s)"
        r"[^\0- /@{}<>$'\"]{1,199}@\w\S\S",
    )
}

# These match `NAME=value`. `PAD_TOKEN=<pad>` and `SORT_KEY=eval_loss` are not credentials.
_SECRET_VARIABLE = (
    r"(?i:\w*(?:PASSWORD|PASSWD|PASSPHRASE|SECRET|_PASS|_PWD))=.{6,}"
    r"|(?i:\w*(?:TOKEN|(?:ACCESS|API|PRIVATE|SECRET)_?KEY|_PAT))=[\w.+/=~:-]{8,}"
    r"|(?i:(?:\w+_)?(?:TOKEN|SECRET|PASSWORD|API_KEY)_\w+(?<!NAME|PATH|FILE)(?<!_DIR|_URL))"
    r"=(?=.*\d)(?=.*[A-Za-z])\S{12,}"
    r"|(?i:(?:\w+_)?(?:KEY|AUTH|CREDENTIAL))=(?=.*\d)(?:\w[\w+/=]{19,}|[0-9a-f-]{36})"
)
# A password such as `postgres` is also ordinary data, which must not follow the variable.
_ORDINARY = r"[A-Z]?[a-z]{0,11}|[A-Z]{0,11}|\d{0,11}"
_SHORTEST_INSIDE = 8  # A shorter credential counts only if it is the entire string.


class Screen:
    """The walk calls this on each string that may contain one of the `markers`."""

    def __init__(self, maker: Global = _FROM_ENVIRONMENT) -> None:
        self.screens_data = False
        """Whether it is shown every string, and not only those that code leads to."""
        self._maker = maker

    @cached_property
    def _variables(self) -> dict[str, str]:
        """The name of each credential in the environment by its value, the longest first."""
        ordered = sorted(os.environ.items(), key=lambda item: (-len(item[1]), item[0]))
        return {value: name for name, value in ordered if _is_secret(name, value)}

    def markers(self) -> list[bytes]:
        """Return a piece of ASCII from each credential. The walk looks for its first 4 bytes."""
        pieces = (max(re.split("[^ -~]", value), key=len) for value in self._variables)
        # The middle is more distinctive than the start, which may be `http`.
        middles = (piece[max(len(piece) // 2 - 2, 0) :] for piece in pieces)
        starts = (start for starts, _ in _PATTERNS.values() for start in starts)
        return [marker.encode() for marker in (*starts, *middles)]

    def is_in(self, stream: bytes) -> bool:
        """Whether a pickle holds a credential of the environment."""
        return any(os.fsencode(value) in stream for value in self._variables)

    def finds(self, text: str) -> bool:
        """Whether `text` holds a well-known credential, or one of the environment."""
        return bool(_kind_of(text)) or any(secret in text for secret in self._variables)

    def __call__(self, given: Any, in_code: bool) -> Recipe | None:
        """Return a recipe to store in place of a `str` or `bytes`, or `None` to store it as is."""
        text = os.fsdecode(given)
        inside = (v for v in self._variables if len(v) >= _SHORTEST_INSIDE and v in text)
        if secret := text if text in self._variables else next(inside, None):
            if type(given) is bytes and b"\0" in given:  # Bytecode has lengths, so it cannot vary.
                raise _refusal(f"the value of ${self._variables[secret]}", text)
            return self._reference(given, re.split(f"({re.escape(secret)})", text))
        if (in_code or self.refuses(text)) and (kind := _kind_of(text)):
            raise _refusal(kind, text)
        return None

    def refuses(self, data: str) -> bool:
        """Whether a string that no code leads to has to be free of well-known credentials."""
        return False

    def _reference(self, given: Any, parts: list[str]) -> Recipe:
        parts[1::2] = [self._variables[secret] for secret in parts[1::2]]
        return Recipe(self._maker, (tuple(parts), type(given) is bytes))


class VariableScreen(Screen):
    """Screens a `Run`'s variables, which nobody chose to save."""

    def __init__(self, maker: Global) -> None:
        super().__init__(maker)
        self.screens_data = True

    def refuses(self, data: str) -> bool:
        # A batch may hold any text or URL, and must not stop the run. So only a bare token does.
        return re.fullmatch(r"(?:Bearer )?[\w.-]+", data) is not None


def _is_secret(name: str, value: str) -> bool:
    is_named = re.fullmatch(_SECRET_VARIABLE, f"{name}={value}", re.DOTALL)
    return bool((is_named and not re.fullmatch(_ORDINARY, value)) or _kind_of(value))


def _kind_of(text: str) -> str | None:
    """Return the kind of well-known credential that is in `text`, if any."""
    for kind, (starts, pattern) in _PATTERNS.items():
        if any(start in text for start in starts) and re.search(pattern, text):
            return kind
    return None


def _refusal(what: str, text: str) -> SaveError:
    if code := re.search(r'\{"python":"[\d.]+","name":"(.*?)","file":"(.*?)"', text):
        return SaveError(
            f"the source of {code[1]} in {code[2]} holds {what}, which anyone with the file could "
            "read. Take it out of the source, and read it from an environment variable."
        )
    return SaveError(
        f"this holds {what}, which anyone with the file could read. Have the script read it from "
        "an environment variable, so that only the variable's name is stored; or leave it out, "
        'with external={"name": it} or the exclude= of a Run.'
    )
