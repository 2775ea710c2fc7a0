"""Removing the credentials in a URI from text that is shown or stored."""

import re

_USER_INFO = re.compile(r"(?<=://)[^\s/@:'\"]*(?::[^\s'\"]*)?@")
_SECRET_PARAMETER = re.compile(
    r"(?i)([?&][\w-]*(?:key|secret|token|password|passwd|pwd|signature|sig)[\w-]*=)[^&\s'\"]+"
)


def redact(text: object) -> str:
    return _SECRET_PARAMETER.sub(r"\1***", _USER_INFO.sub("***@", str(text)))
