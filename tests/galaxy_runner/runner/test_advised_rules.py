"""The rules of `bursar advise --tpv`, in a real Galaxy."""


def test_a_rule_lowers_a_job_and_one_that_it_fails_runs_again_at_the_sites_size(portal, member):
    client = member.client
    usual = member.run("work_advised", {})
    assert client.wait(usual) == "ok"
    with_input = member.run("work_advised", {"input": {"src": "hda", "id": client.dataset(usual)["id"]}})
    killed = member.run("work_advised", {"memory_mb": 1200})
    short_of_heap = member.run("work_advised", {"needs_mb": 2000})
    broken = member.run("work_advised", {"exit_code": 1})
    jobs = [usual, with_input, killed, short_of_heap, broken]
    assert [client.wait(job_id) for job_id in jobs] == [*["ok"] * 4, "error"]
    sizes_mb = [[each.resources.memory_mb for each in portal.closed_attempts(job_id)] for job_id in jobs]
    assert sizes_mb == [[1024]] * 2 + [[1024, 4096]] * 3
