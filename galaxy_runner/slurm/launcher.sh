# Runs a job at most once for its submission, and logs each run in case Slurm forgets it.
# The lines above this comment set $trace, $stderr_file and $job_script.

# Making a symbolic link is atomic, on NFS too. A requeued job finds its own id; a duplicate,
# or a submission that was given up, finds something else.
job=$SLURM_JOB_ID.$SLURM_CLUSTER_NAME
ln -s "$job" "$trace/owner" 2>/dev/null || [ "$(readlink "$trace/owner")" = "$job" ] || {
    echo "Not run: this submission was given up or repeated, or $trace cannot be written." >&2
    exit 1
}
if [ -e "$trace/closed" ]; then
    echo "Not run: this job was requeued after it had been reported as ended." >&2
    exit 1
fi

# Slurm says that it stops a job, and why, only in the job's own error stream, before it signals anything.
notices() {
    grep -a "JOB $SLURM_JOB_ID ON .* CANCELLED AT" "$stderr_file" 2>/dev/null
}
earlier_notices=0
[ "${SLURM_RESTART_COUNT:-0}" = 0 ] || earlier_notices=$(notices | wc -l)

# With a trap, this shell outlives Slurm's SIGTERM for long enough to log the end.
trap : TERM
echo "start|$(date +%s)|$SLURM_JOB_CPUS_PER_NODE|$SLURM_MEM_PER_NODE|$SLURM_MEM_PER_CPU|$SLURM_JOB_PARTITION|$SLURM_JOB_QOS|${SLURM_RESTART_COUNT:-0}" >>"$trace/runs"
"$job_script"
status=$?
trap '' TERM # Nor may it end the commands below.
# Whatever the status: Slurm signals one process after another, so a script can outlive its tool and exit with 0.
notice=$(notices | tail -n "+$((earlier_notices + 1))" | tail -n 1)
echo "end|$(date +%s)|$status|$notice" >>"$trace/runs"
exit "$status"
