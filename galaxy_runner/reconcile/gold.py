"""With Gold as the bank: what is unfinished there, and what differs from our record of it."""

from collections.abc import Iterable

from accounting.reports import Finding, Review
from galaxy_runner.reconcile.findings import Difference, Kind
from galaxy_runner.reconcile.inquiry import Inquiry
from galaxy_runner.reconcile.search import Sightings


def finish_in_gold(inquiry: Inquiry) -> None:
    if review := inquiry.bank.review(inquiry.actor("the charge was owed")):
        _record(inquiry, review, review.unfinished())


def compare_with_gold(inquiry: Inquiry, since: float, sightings: Sightings) -> None:
    review = inquiry.bank.review(inquiry.actor("compared with Gold"))
    if review is None:
        return
    inquiry.options.progress("Gold's holds", 0, 2)
    named = {each.key for each in inquiry.report.remaining if each.key}
    holds = review.holds(is_jobless=lambda key: sightings.is_complete and key not in named)
    _record(inquiry, review, holds)
    inquiry.options.progress("Gold's charges", 1, 2)
    # Gold's history starts before ours.
    _record(inquiry, review, review.charges(0 if inquiry.options.everything else since))
    for note in review.notes:
        inquiry.report.note(note)


def _record(inquiry: Inquiry, review: Review, findings: Iterable[Finding]) -> None:
    for finding in findings:
        message, fixed = finding.message, False
        if finding.mend and inquiry.options.fix:
            with inquiry.isolated(finding.key or ""):
                try:
                    finding.mend()
                    fixed = True
                except review.obstacles as obstacle:
                    message += f" Tried now: {obstacle}"
                    # The later stages meet the same obstacle, and need not report it again.
                    inquiry.troubled.add(finding.key or "")
        inquiry.record(Difference(Kind(finding.kind), finding.key, message, finding.remedy, fixed=fixed))
