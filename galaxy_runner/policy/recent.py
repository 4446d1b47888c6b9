"""`decide` with a short memory. A job is decided as it is sized, stored and admitted, mostly alike."""

from dataclasses import replace

from galaxy_runner.config import Config
from galaxy_runner.policy.decision import Decision, decide, with_what_was_learned
from galaxy_runner.policy.request import Request
from galaxy_runner.policy.view import ClusterView, Traffic

_MOST_DECISIONS = 200
_NO_TRAFFIC = Traffic()


class RecentDecisions:
    """Under the latest configuration and snapshot alone, so that it keeps no others alive. For any thread."""

    def __init__(self) -> None:
        self._latest: tuple[Config | None, ClusterView, dict[str, Decision]] = None, ClusterView(), {}

    def __call__(self, request: Request, config: Config, view: ClusterView) -> Decision:
        if view.traffic != _NO_TRAFFIC:
            return decide(request, config, view)
        last_config, last_view, known = self._latest
        if config is not last_config or not _is_same(view, last_view) or len(known) > _MOST_DECISIONS:
            known = {}
            self._latest = config, view, known
        # Equal is not enough: in a form, True is refused where 1 is not.
        key = repr(request)
        if key not in known:
            if request.learned:
                site = self(replace(request, learned=None), config, view)
                known[key] = with_what_was_learned(site, request, config, view)
            else:
                known[key] = decide(request, config, view)
        return known[key]


def _is_same(view: ClusterView, other: ClusterView) -> bool:
    """Without comparing snapshots, which are large."""
    return all(value is getattr(other, name) for name, value in vars(view).items())
