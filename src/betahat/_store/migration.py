"""Documents of earlier formats, rewritten in the present one."""

import re
from typing import Any

from betahat._store.values import Field

_UNIT_NOTE = re.compile(r"The numbers in (.+) are in ([^ ;]+)(?:; .*)?\.", re.DOTALL).fullmatch
_QUOTED_FOOTNOTE = re.compile(r"(Left out the note at .*?): ['\"].*", re.DOTALL)


def from_version_1(root: Field) -> dict[str, Any]:
    """Version 1 held units only in its notes, and nothing else on how cells were read.

    Its notes also quoted a file's footnotes, which need not be fit to share.
    """
    notes = [_QUOTED_FOOTNOTE.sub(r"\1.", note) for note in root["rows"]["notes"].texts()]
    units = {found[1]: found[2] for found in map(_UNIT_NOTE, notes) if found}
    unknown = {"form": "", "zone": "", "notation": ""}
    inputs = [
        item.value | unknown | {"unit": unit, "largest": 0.5 * (unit == "%")}
        for item in root["design"]["inputs"]
        for unit in [units.get(item["name"].text(), "")]
    ]
    design = root["design"].value | {"inputs": inputs, "na": None, "similar_levels": ""}
    return root.value | {"design": design, "rows": root["rows"].value | {"notes": notes}}
