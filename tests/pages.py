"""The code in the manual's pages."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(page):
    """Return the arguments of each `dmvc` command of a page."""
    return [
        shlex.split(line, comments=True)[1:] for line in "".join(blocks(page, "sh")).splitlines()
    ]
