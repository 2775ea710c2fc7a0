"""Seeds derived from the identity of what is sampled, so that they do not depend on execution order."""

import hashlib


def derive_seed(*parts: str | int | None) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4], "big")
