"""The names of the runner's parameters in a job configuration, which `check` must know without Galaxy."""

# Of the runner's entry.
CONFIG_PARAM = "config"
# Accepted so that a site's entry can stay as it is. Only the library has an effect.
STOCK_PARAMS = (
    *("drmaa_library_path", "invalidjobexception_state", "invalidjobexception_retries"),
    *("internalexception_state", "internalexception_retries"),
)
# Galaxy itself reads the first two, of any runner.
RUNNER_PARAMS = ("enabled", "recheck_missing_job_retries", CONFIG_PARAM, *STOCK_PARAMS)

# Of a destination.
FREE_PARAM = "bursar_free"
OBSERVE_PARAM = "bursar_observe"
RESOURCES_FINAL_PARAM = "bursar_resources_final"
WHOLE_HOLDS_PARAM = "bursar_whole_holds"
DESTINATION_PARAMS = (FREE_PARAM, OBSERVE_PARAM, RESOURCES_FINAL_PARAM, WHOLE_HOLDS_PARAM)
# In the order in which Galaxy's own runner prefers them.
SPEC_PARAMS = ("nativeSpecification", "native_specification")
