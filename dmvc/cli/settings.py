"""Parse ``--set NAME=VALUE``."""

import ast
from typing import Any

from dmvc.errors import InputError

_WORDS = {"true": True, "false": False, "none": None, "null": None}


def parse_settings(settings: list[str] | None) -> dict[str, Any]:
    """Return parameters by name. A value is a Python literal, a word, or words between commas."""
    parameters = {}
    for setting in settings or []:
        name, equals, text = (part.strip() for part in setting.partition("="))
        if not (name and equals):
            raise InputError(f"--set takes NAME=VALUE, not {setting!r}")
        name = name.replace("-", "_")
        # "none" is also the name of a preparation.
        words = {} if name == "preprocess" else _WORDS
        parameters[name] = words.get(text.lower(), _literal(text))
    return parameters


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return [word.strip() for word in text.split(",")] if "," in text else text
