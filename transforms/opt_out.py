"""How a page asks to be left out of training. An HTTP header and a <meta> tag say it alike."""

import re

_NO_AI = re.compile(r"(?:^|[\s,:;])noai(?:$|[\s,;])", re.IGNORECASE)


def is_opt_out(name: str | None, value: str | None) -> bool:
    name = (name or "").strip().lower()
    value = (value or "").strip()
    if name == "tdm-reservation":
        return value == "1"
    return name.endswith(("robots", "robots-tag", "bot")) and bool(_NO_AI.search(value))
