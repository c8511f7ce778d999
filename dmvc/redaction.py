"""Keep the passwords and signatures in URLs out of whatever is printed or stored."""

import re
from typing import Any

# A password may hold @ or, typed without escapes, /. Digits before a / are a port.
_PASSWORD = re.compile(r"(?<=://)[^\s/:@]*:(?!\d+/)\S*@(?=[^\s@])")
_TOKEN = re.compile(r"(https?://)[^\s/@]+@")
_QUERY = re.compile(r"(://[^\s?]*\?)[^\s'\"]*[^\s'\":;,.)]")


def without_secrets(value: Any) -> Any:
    """Return text, or JSON data, with the user information and the query of each URL starred."""
    if isinstance(value, dict):
        return {key: without_secrets(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [without_secrets(item) for item in value]
    if not isinstance(value, str) or "://" not in value:
        return value
    return _QUERY.sub(r"\1***", _TOKEN.sub(r"\1***@", _PASSWORD.sub("***@", value)))
