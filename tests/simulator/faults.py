"""The faults, and the chance that decides when each strikes."""

from tests.simulator.timeline import Killed

# The usual probability of each, at every opportunity.
RATES = {
    # At each step of a handler or of `reconcile`, times the step's risk.
    "crash": 0.0002,
    "stall": 0.0008,
    # In each round of a handler, and for each job of one that is down.
    "clean_stop": 0.01,
    "job_moved": 0.2,
    # In each transaction.
    "transaction_refused": 0.003,
    "commit_reply_lost": 0.01,
    # Every ten seconds.
    "database_outage": 0.02,
    "scheduler_outage": 0.02,
    "accounting_outage": 0.02,
    "galaxy_database_outage": 0.01,
    "remote_outage": 0.02,
    # In each submission.
    "submission_lost": 0.04,
    "submission_late": 0.04,
    "submission_repeated": 0.04,
    "submission_turned_away": 0.04,
    "submission_rejected": 0.03,
    "submission_reply_lost": 0.04,
    "submission_reply_misread": 0.02,
    # In each other call to the scheduler.
    "reply_lost": 0.03,
    "reply_late": 0.02,
    "reply_repeated": 0.05,
    "cancellation_lost": 0.2,
    # In each run of a job.
    "requeue": 0.06,
    "node_failure": 0.04,
    "cancelled_in_scheduler": 0.03,
    "record_late": 0.05,
    # In each run of a wrapped runner's job, for each message about it, and as its handler dies.
    "metrics_lowered": 0.1,
    "metrics_raised": 0.05,
    "metrics_deleted": 0.1,
    "message_late": 0.15,
    "local_job_dies": 0.3,
    # Each time that Galaxy gets a job, maps it or sees it fail.
    "job_misspecified": 0.02,
    "job_deleted": 0.1,
    "job_kept_back": 0.05,
    "job_resized": 0.1,
    "job_rerouted": 0.1,
    "job_resubmitted": 0.4,
}
# These keep a handler from following its jobs, so that the bound on debt does not hold meanwhile.
_DISTURBANCES = (
    *("crash", "stall", "clean_stop", "transaction_refused", "commit_reply_lost"),
    *("database_outage", "scheduler_outage", "accounting_outage"),
    *("galaxy_database_outage", "remote_outage", "message_late"),
    *("reply_lost", "reply_late", "reply_repeated", "cancellation_lost"),
)
_UNDISTURBED_WORLDS = 0.2
# Most steps only read. Faults tell more just before a write, and most with a job sent but not yet stored.
RISK_BEFORE_A_WRITE = 10
RISK_AFTER_A_SUBMISSION = 100
# In a world with bursts, a handler that has crashed may be so many times as likely to again as it starts.
_RISKS_AFTER_A_CRASH = (1, 4, 10, 25)
_STARTING_SECONDS = 8
_LONGEST_STEP_SECONDS = 0.05
# Long enough for a handler to be taken for dead, and for a submission's deadline to pass.
_LONGEST_STALL_SECONDS = 150


class Faults:
    """Each world leaves some faults out and has others often, since a mix of all hides what takes a few."""

    def __init__(self, chance, timeline, trace):
        self._chance, self._timeline, self._trace = chance, timeline, trace
        self._rates = {name: rate * chance.choice((0, 1, 1, 3)) for name, rate in RATES.items()}
        if chance.random() < _UNDISTURBED_WORLDS:
            self._rates |= dict.fromkeys(_DISTURBANCES, 0)
        self.has_bursts = False
        # By handler.
        self._starting_risks = {}
        # When the last disturbance ended, or will.
        self.calm_since = timeline.now

    def crash_in_bursts(self):
        """Some faults take a second crash while the first is being mended, with the job moving between."""
        choice, self.has_bursts = self._chance.choice, True
        self._rates |= {
            "crash": RATES["crash"] * choice((2, 4)),
            "job_rerouted": choice((0.1, 0.4)),
            "job_resized": choice((0.1, 0.4)),
            "job_resubmitted": 0.6,
        }

    def disturb_for(self, seconds):
        self.calm_since = max(self.calm_since, self._timeline.now + seconds)
        return seconds

    def stop(self):
        self._rates = dict.fromkeys(RATES, 0)

    def strikes(self, name, job_id=None, risk=1):
        if self._chance.random() >= risk * self._rates[name]:
            return False
        self._trace.counts["Faults"][name] += 1
        self._trace.note(job_id, f"FAULT {name}")
        if name in _DISTURBANCES:
            self.disturb_for(0)
        return True

    def step(self, risk=1):
        """A point at which others get their turn, and at which the running process may stall or die."""
        process = self._timeline.process
        starting_risk = self._starting_risks.get(process.name) if self.has_bursts else None
        is_starting = (
            starting_risk and self._timeline.now < getattr(process, "started_at", 0) + _STARTING_SECONDS
        )
        if self.strikes("crash", risk=risk * starting_risk if is_starting else risk):
            if self.has_bursts:
                self._starting_risks[process.name] = self._chance.choice(_RISKS_AFTER_A_CRASH)
            process.is_alive = False
            raise Killed
        share = self._chance.random() ** 2
        is_stalled = self.strikes("stall", risk=risk)
        self._timeline.sleep(
            self.disturb_for(_LONGEST_STALL_SECONDS * share) if is_stalled else _LONGEST_STEP_SECONDS * share
        )


class Service:
    """Something that goes down now and then."""

    def __init__(self, name, world):
        self._name, self._world = name, world
        self.is_up = True

    def risk_outage(self):
        world = self._world
        if self.is_up and world.faults.strikes(f"{self._name}_outage"):
            self.is_up = False
            seconds = world.chance.choice((2, 20, 120)) * world.chance.random()
            world.timeline.after(world.faults.disturb_for(seconds), self._return)

    def _return(self):
        self.is_up = True
        self._world.trace.note(None, f"the {self._name} is back")
