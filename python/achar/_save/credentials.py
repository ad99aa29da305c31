"""Keeps credentials out of an archive.

A string that holds the value of a credential in the environment is stored as a reference to that
variable. Any other string in a well-known credential's form is refused. The name of a Python
variable is never a clue, since `pad_token` is no secret.
"""

import os
import re
from typing import Any

from achar._errors import SaveError
from achar._native.walk import Global, Recipe

_FROM_ENVIRONMENT = Global("achar._rebuild", "std_from_environment")

# Every form below has this many characters in a row without a space. A shorter value from the
# environment may be an ordinary word, so it counts only if it is the entire string.
_LONG = 16

_FORMS = {
    "a Hugging Face token": r"(?:hf|api_org)_[A-Za-z0-9]{30}",
    "a GitHub token": r"gh[oprsu]_[A-Za-z0-9]{30}|github_pat_\w{40}",
    "a GitLab token": r"glpat-[\w-]{20}",
    "an OpenAI or Anthropic key": r"sk-(?=[\w-]{0,60}[A-Z0-9])[\w-]{32}",
    "an AWS access key": r"A[KS]IA(?=[A-Z]{0,15}[0-9])[A-Z0-9]{16}(?![A-Z0-9])",
    "a Google key or token": r"AIza[\w-]{35}|ya29\.[\w-]{30}",
    "an Azure key": r"AccountKey=[\w+/]{40}",
    "a Slack token": r"xox[abprs]-\d[\w-]{20}|hooks\.slack\.com/services/T\w+/B\w+/\w{20}",
    "a Weights & Biases key": r"wandb_v1_\w{30}",
    "a service's API key": r"(?:gsk|npm|r8|[rs]k_live)_[A-Za-z0-9]{24}|dapi[0-9a-f]{32}|pypi-AgE",
    "a JSON web token": r"eyJ[\w-]{8,999}\.eyJ[\w-]{8,9999}\.[\w-]{16}",
    "a private key": r"BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?:\s|\\n)+[\w+/=:,-]{8}",
    "a signed URL": r"(?:X-Amz-Signature|X-Goog-Signature|Signature|sig)=[\w%+/~-]{24}",
    # Templates and examples, as in `://user:{password}@` and `://user:password@`, hold no secret.
    "a URL with a password": r"(?<=://)[^\s/:@]{0,99}:(?!(?i:pass(?:word|wd)?|pwd|secret|[x*]+)@|%s)"
    r"[^\s/@{}<>$'\"]{1,199}@\w",
}
_ANY_FORM = "(?<![A-Za-z0-9])(?:{})".format("|".join(f"({form})" for form in _FORMS.values()))

# These match `NAME=value`. `PAD_TOKEN=<pad>` and `SORT_KEY=accuracy` are not credentials.
_SECRET_VARIABLE = (
    r"(?i:\w*(?:PASSWORD|PASSWD|PASSPHRASE|SECRET|_PASS|_PWD))=.{6,}"
    r"|(?i:\w*(?:TOKEN|(?:ACCESS|API|PRIVATE|SECRET)_?KEY|_PAT))=[\w.+/=~:-]{8,}"
    r"|(?i:\w*(?:KEY|TOKEN|SECRET|AUTH|CREDENTIAL)\w*)=(?=.*\d)[A-Za-z0-9][\w+/=-]{19,}"
)


class Screen:
    """The walk calls this on each captured string that has `shortest` non-spaces in a row."""

    def __init__(self, *, screens_data: bool = False, maker: Global = _FROM_ENVIRONMENT) -> None:
        self.screens_data = screens_data
        """Whether every string counts as captured, and not only those that code leads to."""
        self._maker = maker
        self._variables = {
            value: name
            for name, value in sorted(os.environ.items(), reverse=True)
            if _is_secret(name, value)
        }
        self._long = sorted((v for v in self._variables if len(v) >= _LONG), key=len, reverse=True)
        words = (re.findall("[!-~]+", value) for value in self._variables)
        self.shortest = min([_LONG, *(max(map(len, some)) for some in words if some)])

    def __call__(self, given: Any) -> Recipe | None:
        """Return a recipe to store in place of a `str` or `bytes`, or `None` to store it as is."""
        text = os.fsdecode(given)
        if text in self._variables:
            return self._reference(given, ["", text, ""])
        if secret := next((value for value in self._long if value in text), None):
            if type(given) is bytes and b"\0" in given:  # Bytecode has lengths, so it cannot vary.
                raise _refusal(f"the value of ${self._variables[secret]}")
            return self._reference(given, re.split(f"({re.escape(secret)})", text))
        # A training batch may be any text, and one that quotes a key must not stop a run.
        is_prose = self.screens_data and text.count(" ") > 3
        if not is_prose and (found := re.search(_ANY_FORM, text)):
            raise _refusal(list(_FORMS)[(found.lastindex or 1) - 1])
        return None

    def _reference(self, given: Any, parts: list[str]) -> Recipe:
        parts[1::2] = [self._variables[secret] for secret in parts[1::2]]
        return Recipe(self._maker, (tuple(parts), type(given) is bytes))


def _is_secret(name: str, value: str) -> bool:
    if re.fullmatch(_SECRET_VARIABLE, f"{name}={value}", re.DOTALL):
        return True
    return len(value) >= _LONG and re.search(_ANY_FORM, value) is not None


def _refusal(what: str) -> SaveError:
    return SaveError(
        f"this holds {what}, which anyone with the file could read. Have the script read it from "
        "an environment variable, so that only the variable's name is stored; or leave it out, "
        'with external={"name": it} or the exclude= of a Run.'
    )
