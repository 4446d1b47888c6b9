# Memory for tools, learnt from their past jobs by `bursar advise`. List this file last in tpv_config_files.
# A rule only lowers `mem`, and only for the versions and input sizes that were seen. Sizes are in GB.
# A job that is resubmitted, or whose user chose its memory, keeps the size that your other files give it.
tools:
  # Would have failed 0 of the 15 newer jobs that it lowers (0.0%). It was not learnt from those.
  'bwa\Z':
    context:
      bursar_site_mem: ''
      bursar_versions: '1.0'
      bursar_tool: bwa
      bursar_mb_without_rule: 8000
    rules:
    - id: bursar_1_keep_site_mem
      if: true
      execute: |
        entity.context = {**(entity.context or {}), "bursar_site_mem": str(entity.mem)}
    - id: bursar_1_lower_mem
      if: |
        (entity.mem is not None
         and 0.000976 <= input_size <= 0.000977
         and tool.version in str(bursar_versions).splitlines()
         and not job.input_library_datasets
         and all(getattr(file, "state", "") != "deferred"
                 and (getattr(file, "total_size", 0) or 0) <= (getattr(file, "file_size", 0) or 0)
                 for file in [each.dataset.dataset for each in job.input_datasets if each.dataset])
         and not getattr(job, "job_runner_external_id", None)
         and all(each.state != "resubmitted" for each in [job, *getattr(job, "state_history", [])])
         and not any(value for name, value in (resource_params or {}).items() if "mem" in name.lower()))
      mem: |
        site_gb = entity.evaluator.eval_code_block(str(bursar_site_mem), globals())
        steps = [  # up to this input size, this memory
            (0.000977, 1),
        ]
        gb = min(site_gb, next(step for most_input, step in steps if input_size <= most_input))
        if any(each.min_accepted_mem for each in mapper.destinations.values()):
            smaller = entity.model_copy(update={"mem": gb, "rank": None})
            if not mapper.match_and_rank_destinations(smaller, mapper.destinations, dict(globals())):
                gb = site_gb
        gb
      resubmit:
        bursar_at_full_size:
          condition: 'memory_limit_reached or tool_detected_failure'
          environment: tpv_dispatcher
    - id: bursar_1_resubmit
      if: '"bursar_at_full_size" in entity.resubmit'
      execute: |
        entity.resubmit = {
            name: each if each.get("environment") or each.get("destination") else {**each, "environment": 'tpv_dispatcher'}
            for name, each in entity.resubmit.items()
        }
