"""What an action must come with, since Galaxy's webhooks take only GET, which a browser sends for anybody.

The action is in a header, which no link, image or script element can set, and which access logs leave out.
A page of another origin can set one if Galaxy trusts it, but the browser then says where it came from.
The ticket is signed for one login, and is used up in the transaction that makes the change.
"""

import base64
import hashlib
import hmac
import json
import secrets
import time
from typing import Any

from accounting.tickets import VALID_SECONDS
from galaxy_runner.portal.page_parameters import BadRequest

ACTION_HEADER = "X-Bursar-Action"
TICKET_HEADER = "X-Bursar-Ticket"
_LONGEST_ACTION = 16_000


class Forged(Exception):
    """A request that the user's own page, or a script with their key, would not send."""


def issue_ticket(trans: Any) -> str:
    _require_own_origin(trans.request.headers)
    stamp = f"{int(time.time())}.{secrets.token_hex(12)}"
    return f"{stamp}.{_signature(trans, stamp)}"


def checked_ticket(trans: Any) -> str:
    """The part of it that names it. Raises Forged."""
    _require_own_origin(trans.request.headers)
    stamp, _, signature = trans.request.headers.get(TICKET_HEADER, "").rpartition(".")
    if not hmac.compare_digest(signature.encode(errors="replace"), _signature(trans, stamp).encode()):
        raise Forged("This action lacks a ticket of your login, so nothing was changed. Reload the page.")
    if abs(time.time() - int(stamp.partition(".")[0])) > VALID_SECONDS:
        raise Forged("This action's ticket is too old. Look whether it was done, and if not, do it again.")
    return str(stamp)


def read_action(trans: Any) -> dict[str, Any]:
    text = trans.request.headers[ACTION_HEADER]
    try:
        action = json.loads(base64.b64decode(text, validate=True)) if len(text) <= _LONGEST_ACTION else None
    except (ValueError, RecursionError):
        action = None
    if not isinstance(action, dict):
        raise BadRequest(
            f"{ACTION_HEADER} must be a JSON object in base64, of up to {_LONGEST_ACTION:,} characters."
        )
    return action


def _require_own_origin(headers: Any) -> None:
    """A browser names a GET's origin only if it is another, and over HTTPS says how the two relate."""
    relation = headers.get("Sec-Fetch-Site")
    if relation != "same-origin" and (relation is not None or headers.get("Origin") is not None):
        raise Forged("Changes can be made only from Galaxy's own page.")


def _signature(trans: Any, stamp: str) -> str:
    session_id = trans.galaxy_session.id if trans.galaxy_session else None
    signed = json.dumps(["bursar ticket", trans.user.id, session_id, stamp])
    return hmac.new(trans.app.config.id_secret.encode(), signed.encode(), hashlib.sha256).hexdigest()
