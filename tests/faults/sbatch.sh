#!/bin/bash
# Stands before the real sbatch, and spoils the first submission of the jobs that the plan names.
# The campaign sets $FAULTS_STAGE and $FAULTS_REAL_SBATCH.

[[ "$*" =~ --job-name=g([0-9]+) ]] || exec "$FAULTS_REAL_SBATCH" "$@"
job=$FAULTS_STAGE/jobs/${BASH_REMATCH[1]}

time_out() {
    echo "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation" >&2
    exit 1
}

# The campaign does the killing, since it alone knows which processes are its own.
have_the_handler_killed() {
    touch "$FAULTS_STAGE/doomed/$PPID"
    while [ -e "$FAULTS_STAGE/doomed/$PPID" ]; do sleep 0.05; done
    time_out
}

# The worst moment for a delayed request to arrive: it was given up, and the next is on its way.
if mv "$job/delayed" "$job/delivered" 2>/dev/null; then
    mapfile -d '' arguments <"$job/delivered"
    "$FAULTS_REAL_SBATCH" "${arguments[@]}" >/dev/null 2>&1 && sleep 1
fi

mv "$job/submission_fault" "$job/injected" 2>/dev/null || exec "$FAULTS_REAL_SBATCH" "$@"
case $(<"$job/injected") in
lost_reply) "$FAULTS_REAL_SBATCH" "$@" >/dev/null ;;
late_reply) "$FAULTS_REAL_SBATCH" "$@" >/dev/null && exec sleep 10 ;;
late_request) printf '%s\0' "$@" >"$job/delayed" ;;
script_purged) # The node finds nothing to execute, as when slurmd has purged its copy of the script.
    echo "#!$job/purged" >"$job/purged.sh"
    exec "$FAULTS_REAL_SBATCH" "${@:1:$#-1}" "$job/purged.sh" ;;
killed_before_submission) have_the_handler_killed ;;
killed_after_submission) "$FAULTS_REAL_SBATCH" "$@" >/dev/null && have_the_handler_killed ;;
esac
time_out
