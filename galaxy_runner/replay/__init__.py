"""The runner's decisions, tried on a trace of past jobs in simulated time."""
