"""Keeping web pages out. MONAI Label lets a page of any origin read its answers, and so every scan."""

import ipaddress
import socket
from collections.abc import Mapping


def why_refused(headers: Mapping[str, str], host: str) -> str | None:
    """Programs such as 3D Slicer send none of the headers by which a browser gives a page away.

    Args:
        headers: the request's, by lower-case name.
        host: the address or name that the server listens on.
    """
    authority = headers.get("host", "")
    name = (authority[1:].partition("]")[0] if authority.startswith("[") else authority.partition(":")[0]).lower()
    # A page can have its own name resolve to this machine, and then counts as the server's own origin.
    if name not in ("localhost", host.lower(), socket.gethostname().lower()) and not _is_address(name):
        return f"This server does not answer to the name '{name}'. Use its address, or start it with --host {name}."
    is_own_origin = headers.get("origin", f"http://{authority}") == f"http://{authority}"
    if not is_own_origin or headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        return "This server answers no requests from other web pages."
    return None


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
