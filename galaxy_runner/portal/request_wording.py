"""A request in words, for the page, the commands and the notifications."""

from accounting.requests import RequestKind, Terms
from galaxy_runner.policy.wording import credit_hours


def summary(kind: RequestKind, terms: Terms, quote: str = "") -> str:
    """What is asked for. `quote` stands around the project's name."""
    project, hours = f"{quote}{terms.project}{quote}", credit_hours(terms.credits or 0)
    until = f"until {terms.last_day}" if terms.last_day else "with no end date"
    if kind is RequestKind.HOURS:
        return f"{hours} more for {project}, {until}"
    if kind is RequestKind.EXTENSION:
        return f"the hours of {project} to last {until}"
    if kind is RequestKind.JOIN:
        return f"a place in {project}"
    return f"a new project {project}" + (f" of {hours}, {until}" if terms.credits else "")
