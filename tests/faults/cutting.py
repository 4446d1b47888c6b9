"""Plays the scenes of the part `hosts`. A fault counts only once something shows that it has bitten."""

from contextlib import ExitStack

from sqlalchemy import NullPool, create_engine, text

from tests.faults.campaign import Campaign
from tests.faults.evidence import rows
from tests.faults.plan import NODE_LOST
from tests.faults.scenes import LOCK_LEFT, isolating

# For each thing that a scene waits for. What has not come by then is a problem.
_PATIENCE_SECONDS = 180
_LOCK_ALLOCATIONS = text(
    "SELECT pg_backend_pid() FROM bursar_allocations"
    " WHERE account_id = (SELECT id FROM bursar_accounts WHERE name = :project) FOR UPDATE"
)


class Cutting(Campaign):
    def __init__(self, network, scenes, *arguments):
        super().__init__(*arguments)
        self._network, self._scenes = network, scenes
        self._outages_left += scenes

    def _troubles(self):
        return [self._play_scenes]

    def _play_scenes(self):
        for scene in self._scenes:
            self._set(scene)
            self._play(scene)
            self._outages_left.remove(scene)

    def _set(self, scene):
        for job in scene.running:
            self._portal.submit(job)
        for job in scene.running:
            self._await(f"job {job.number} to start", self._stage.starts, job)
        for job in scene.waiting:
            self._portal.submit(job)
        for job in scene.waiting:
            self._await(f"job {job.number} to wait", self._has_attempt, job, "state = 'waiting'")

    def _play(self, scene):
        with ExitStack() as outage:
            with ExitStack() as trap:
                session = self._spring(scene.trigger, trap) if scene.trigger else None
                counts = {cut: self._lose(cut.losses, outage) for cut in scene.cuts}
            cut_at = self._now()
            self._say(f"cut: {', '.join(cut.name for cut in scene.cuts)}")
            signs = {cut: self._sign_of(cut, scene) for cut in scene.cuts}
            self._stage.open_gate(scene.cut_gate)
            victims = [job for job in scene.running if job.fault == NODE_LOST]
            for job in victims:
                self._lose_node(job, outage)
            for job in scene.running:
                if job.fault == "deleted_while_running":
                    self._delete(job)
            for job in scene.arriving:
                self._portal.submit(job)
            if session:
                self._await_freed_lock(scene, session)
            for job in victims:
                if self._await(f"Slurm to run job {job.number} again", self._has_run_again, job):
                    self.faults.append(NODE_LOST)
            self._pause(cut_at + scene.seconds - self._now())
            for cut in scene.cuts:
                if self._await(f"a sign of {cut.name}", signs[cut]) and (packets := counts[cut]()):
                    self._say(f"{cut.name} has swallowed {packets} packets")
                    self.faults.append(cut.name)
        self._say(f"mended after {self._now() - cut_at:.0f} s")
        self._stage.open_gate(scene.mended_gate)

    def _spring(self, job, trap):
        """Brings the job's handler to the worst moment. Returns its session, if that now has a lock."""
        if job.fault:
            self._portal.submit(job)
            self._await(f"job {job.number} to be sent", self._stage.read, job, "injected")
            return None
        # The hold locks the account, and then stops at these rows until the link has been cut.
        connection = trap.enter_context(create_engine(self._database_url, poolclass=NullPool).connect())
        own_pid = connection.scalar(_LOCK_ALLOCATIONS, {"project": job.project})
        self._portal.submit(job)
        blocked = f"SELECT pid FROM pg_stat_activity WHERE {own_pid} = ANY(pg_blocking_pids(pid))"
        found = self._await(f"the hold of job {job.number}", rows, self._database_url, blocked)
        return found[0]["pid"] if found else None

    def _await_freed_lock(self, scene, session):
        """The other handler must get at the account while its rival is still cut off."""
        idle = f"SELECT 1 FROM pg_stat_activity WHERE pid = {session} AND state = 'idle in transaction'"
        if rows(self._database_url, idle):
            self.faults.append(LOCK_LEFT)
        rival = next(job for job in scene.arriving if job.project == scene.trigger.project)
        is_held = "key IN (SELECT key FROM bursar_bookings)"
        if self._await(f"job {rival.number} to get past the lock", self._has_attempt, rival, is_held):
            self._say("the lock is free")

    def _lose(self, losses, outage):
        counts = [outage.enter_context(self._network.losing(*loss)) for loss in losses]
        return lambda: sum(count() for count in counts)

    def _lose_node(self, job, outage):
        """As in a power cut: it has no last word."""
        node = self._slurm.node_of(self._stage.starts(job)[0][0])
        outage.callback(self._slurm.start_node, node)
        self._lose(isolating(node), outage)
        self._slurm.kill_node(node)

    def _sign_of(self, cut, scene):
        """A test of whether the cut has had its effect since now."""
        if cut.abandoned:
            # With that handler cut off, only `reconcile` can have done this.
            return lambda: self._has_attempt(cut.abandoned, "outcome = 'handed_back'")
        if cut.complaint:
            handler, words = cut.complaint
            skipped = len(self._portal.handler_log(handler))
            return lambda: words in self._portal.handler_log(handler)[skipped:]
        return lambda: not any(self._has_attempt(job, "true") for job in scene.arriving)

    def _has_run_again(self, job):
        return len(self._stage.starts(job)) > 1

    def _has_attempt(self, job, condition):
        query = f"SELECT 1 FROM bursar_attempts WHERE galaxy_job_id = {job.number} AND {condition}"
        return rows(self._database_url, query)

    def _await(self, what, probe, *arguments):
        give_up_at = self._now() + _PATIENCE_SECONDS
        while not (answer := probe(*arguments)):
            if self._now() > give_up_at:
                self.problems.append(f"stall: waited {_PATIENCE_SECONDS} s for {what}")
                break
            self._pause(0.3)
        return answer

    def _say(self, news):
        print(f"{self._now():4.0f} s  {news}", flush=True)
