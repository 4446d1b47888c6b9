"""The webhook's entry point. Galaxy runs this file anew for each request, so it keeps nothing itself."""

from typing import Any

from galaxy_runner.portal.webhook import respond


def main(trans: Any, webhook: object, params: dict[str, object]) -> dict[str, Any]:
    return respond(trans, params)
