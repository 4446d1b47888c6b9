"""The webhook's entry point. Galaxy runs this file anew for each request, so it keeps nothing itself."""

from pathlib import Path
from typing import Any

from galaxy_runner.portal.webhook import respond


def main(trans: Any, webhook: object, params: dict[str, object]) -> dict[str, Any]:
    if params.get("view") == "script":
        # Galaxy serves one script for a webhook. These files share one scope, in any order.
        files = sorted(Path(__file__).with_name("page").glob("*.js"))
        return {"script": "\n".join(file.read_text(encoding="utf-8") for file in files)}
    return respond(trans, params)
