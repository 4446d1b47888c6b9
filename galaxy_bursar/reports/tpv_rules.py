"""Steps of memory as a file for Total Perspective Vortex, to be loaded after a site's own.

A tool's id and versions stand only in its pattern and in `context`, neither of which TPV runs as code.
"""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from cluster_state.files import UnreadableFile, read_text
from galaxy_bursar.reports.size_steps import Rule, Steps
from galaxy_runner.sizing.run_times import tool_family

# TPV runs the values of a resubmission as f-strings.
DESTINATION_ID = re.compile(r"[\w.:-]+")

_MOST_FILE_MB = 50
_TITLE = "# Memory for tools, learnt from their past jobs by `bursar advise`."
_HEAD = f"""\
{_TITLE} List this file last in tpv_config_files.
# A rule only lowers `mem`, and only for the versions and input sizes that were seen. Sizes are in GB.
# A job that is resubmitted, or whose user chose its memory, keeps the size that your other files give it.
"""
# Galaxy 26.0 maps a resubmission before it records the state, while the job still has its runner's id.
# The jobs of `tpv dry-run` have neither attribute.
_UNTOUCHED = """\
and not getattr(job, "job_runner_external_id", None)
and all(each.state != "resubmitted" for each in [job, *getattr(job, "state_history", [])])
and not any(value for name, value in (resource_params or {}).items() if "mem" in name.lower())"""
# TPV's `input_size` leaves out library datasets, deferred ones and extra files, which the steps count.
_WHOLE_INPUT = """\
and not job.input_library_datasets
and all(getattr(file, "state", "") != "deferred"
        and (getattr(file, "total_size", 0) or 0) <= (getattr(file, "file_size", 0) or 0)
        for file in [each.dataset.dataset for each in job.input_datasets if each.dataset])"""
# `max_mem` would be shorter. But it replaces the site's own, and a destination's replaces it after the job
# was routed by it. So the site's expression is kept, and evaluated once the destination has set the cores.
_KEEP_SITE_MEM = 'entity.context = {**(entity.context or {}), "bursar_site_mem": str(entity.mem)}\n'
_SITE_MEM = "site_gb = entity.evaluator.eval_code_block(str(bursar_site_mem), globals())"
# TPV fails a job that no destination accepts. The site's way of ranking them may be slow.
_IF_ACCEPTED = """\
if any(each.min_accepted_mem for each in mapper.destinations.values()):
    smaller = entity.model_copy(update={"mem": gb, "rank": None})
    if not mapper.match_and_rank_destinations(smaller, mapper.destinations, dict(globals())):
        gb = site_gb
gb
"""
# A tool that is short of heap fails without a word from the scheduler.
_TOO_SMALL = "memory_limit_reached or tool_detected_failure"
# The tool's own resubmissions come before ours. One that names no destination would repeat the small size.
_ASK_TPV_AGAIN = """\
entity.resubmit = {{
    name: each if each.get("environment") or each.get("destination") else {{**each, "environment": {!r}}}
    for name, each in entity.resubmit.items()
}}
"""


class _Code(str):
    """Written as a block."""


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        # Text that is plain here might be a number to TPV, which reads a later YAML.
        is_word = re.fullmatch("[a-z][a-z_0-9]*", data)
        return self.represent_scalar("tag:yaml.org,2002:str", data, None if is_word else "'")


_Dumper.add_representer(str, _Dumper.represent_str)
_Dumper.add_representer(
    _Code, lambda dumper, code: dumper.represent_scalar("tag:yaml.org,2002:str", code, "|")
)


def tpv_file(rules: Mapping[str, Rule], dispatcher: str | None = None) -> str:
    """The rules are by family of tools. Those with an objection are left out."""
    entries: list[str] = []
    for family, rule in rules.items():
        if rule.steps and not rule.objection:
            entry = _entry(f"bursar_{len(entries) + 1}", rule.steps, dispatcher)
            entry["context"] |= {"bursar_tool": family, "bursar_mb_without_rule": math.ceil(rule.site_mb)}
            text = yaml.dump({_pattern(family): entry}, Dumper=_Dumper, sort_keys=False, width=math.inf)
            verdict = (
                f"# Would have failed {rule.failed_jobs:,} of the {rule.lowered_jobs:,} newer jobs"
                f" that it lowers ({rule.failed_share:.1%}). It was not learnt from those.\n"
            )
            entries.append("".join(f"  {line}" for line in (verdict + text).splitlines(keepends=True)))
    return _HEAD + ("tools:\n" + "\n".join(entries) if entries else "tools: {}\n")


def earlier_site_sizes(path: Path) -> dict[str, float]:
    """In MB, for each family that has a rule in the file. Raises UnreadableFile, also if it is not ours."""
    if not path.is_file() or not (text := read_text(path, _MOST_FILE_MB).strip()):
        return {}
    if not text.startswith(_TITLE):
        raise UnreadableFile(
            f"{path} was not written by `bursar advise`, and would be lost. Name another file"
        )
    try:
        contexts = [each["context"] for each in (yaml.safe_load(text)["tools"] or {}).values()]
        return {str(each["bursar_tool"]): int(each["bursar_mb_without_rule"]) for each in contexts}
    except (yaml.YAMLError, LookupError, TypeError, ValueError, AttributeError, OverflowError):
        raise UnreadableFile(
            f"{path} is damaged, or has entries that `bursar advise` did not write. Mend it, or delete it"
        ) from None


def _pattern(family: str) -> str:
    """TPV matches from an id's start only. A Tool Shed tool's id ends in its version."""
    return re.escape(family) + (r"(/.*)?\Z" if tool_family(f"{family}/1.0") == family else r"\Z")


def _entry(name: str, steps: Steps, dispatcher: str | None) -> dict[str, Any]:
    context = {"bursar_site_mem": ""}
    conditions = ["entity.mem is not None"]
    conditions += [f"and {steps.least_input_gb!r} <= input_size <= {steps.steps[-1].up_to_input_gb!r}"]
    if steps.versions:
        context["bursar_versions"] = "\n".join(steps.versions)
        conditions += ["and tool.version in str(bursar_versions).splitlines()"]
    table = "".join(
        f"    ({each.up_to_input_gb!r}, {each.memory_gb or 'site_gb'}),\n" for each in steps.steps
    )
    lower: dict[str, Any] = {
        "id": f"{name}_lower_mem",
        "if": _Code("(" + "\n".join([*conditions, _WHOLE_INPUT, _UNTOUCHED]).replace("\n", "\n ") + ")\n"),
        "mem": _Code(
            f"{_SITE_MEM}\nsteps = [  # up to this input size, this memory\n{table}]\n"
            "gb = min(site_gb, next(step for most_input, step in steps if input_size <= most_input))\n"
            + _IF_ACCEPTED
        ),
    }
    rules = [{"id": f"{name}_keep_site_mem", "if": True, "execute": _Code(_KEEP_SITE_MEM)}, lower]
    if dispatcher:
        lower["resubmit"] = {"bursar_at_full_size": {"condition": _TOO_SMALL, "environment": dispatcher}}
        rules.append(
            {
                "id": f"{name}_resubmit",
                "if": '"bursar_at_full_size" in entity.resubmit',
                "execute": _Code(_ASK_TPV_AGAIN.format(dispatcher)),
            }
        )
    return {"context": context, "rules": rules}
