import subprocess
import sys

from galaxy_bursar.sandbox import host


def test_a_port_at_which_nothing_listens_yet_is_not_given_to_another_process():
    port = host.free_port()
    code = (
        f"from galaxy_bursar.sandbox import host; host._PORTS = range({port}, {port + 200});"
        "\nwhile True: print(host.free_port())"
    )
    other = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "No free port" in other.stderr
    given = other.stdout.split()
    assert len(given) == len(set(given)) > 0
    assert str(port) not in given
