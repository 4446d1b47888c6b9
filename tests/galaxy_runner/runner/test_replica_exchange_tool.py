from replica_exchange.example import write_example
from tests.galaxy_runner.attempts.harness import HOUR, accounted_cpu_seconds


def test_the_tool_runs_in_its_own_job_and_is_charged_like_any_other(portal, member, tmp_path):
    write_example(tmp_path)
    client = member.client
    texts = [(tmp_path / name).read_text() for name in ("system.xml", "start.xml")]
    elements = client.get(f"/api/dataset_collections/{client.upload_collection(texts)}")["elements"]
    system, coordinates = ({"src": "hda", "id": element["object"]["id"]} for element in elements)
    inputs = {
        "system": system,
        "coordinates": coordinates,
        "temperatures": "300  350.5",
        "rounds": 2,
        "steps": 20,
    }

    job_id = member.run("replica_exchange", inputs, ntasks_per_node=2)
    assert client.wait(job_id) == "ok", client.job(job_id)["stderr"]

    job = client.job(job_id)
    outputs = {
        name: client.request("GET", f"/api/datasets/{output['id']}/display").content
        for name, output in job["outputs"].items()
    }
    (attempt,) = portal.closed_attempts(job_id)
    assert f"They run on 2 cores of Slurm job {attempt.external_id}" in outputs["report"].decode()
    assert [sorted(line.split()) for line in outputs["walks"].splitlines()] == [[b"300", b"350.5"]] * 2
    assert len(outputs["energies"].splitlines()) == 1 + 4
    assert outputs["plot"].startswith(b"\x89PNG")
    trajectories = client.get(f"/api/dataset_collections/{job['output_collections']['trajectories']['id']}")
    assert [each["element_identifier"] for each in trajectories["elements"]] == ["0-300K", "1-350.5K"]

    used = accounted_cpu_seconds(portal.slurm, attempt.external_id)
    assert (member.balance().amount, member.balance().reserved) == (1000 * HOUR - used, 0)
    assert used > 0
