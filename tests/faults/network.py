"""Hosts on one machine: network namespaces around a bridge, which is in one of them. Nothing leads out."""

import ctypes
import itertools
import json
import os
import secrets
import signal
import sys
from contextlib import ExitStack, contextmanager

from galaxy_bursar.sandbox.errors import SandboxError
from galaxy_bursar.sandbox.host import find_program
from galaxy_bursar.sandbox.processes import run

_CLONE_NEWNET = 0x40000000
# Reserved for examples, so it is nobody's.
_SUBNET = "198.51.100"


class NoNamespaces(SandboxError):
    pass


class Network:
    """The first of `hosts` has the bridge. The thread that enters is on that host until it leaves."""

    def __init__(self, hosts):
        self.hosts = tuple(hosts)
        self._prefix = f"bursar-{secrets.token_hex(4)}"
        self._hole_numbers = itertools.count()
        self._program = find_program("ip", "iproute2")

    def __enter__(self):
        hub, *others = self.hosts
        with ExitStack() as stack:
            # By default this signal would end the process with the namespaces left behind.
            earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, signal.SIGTERM, earlier)
            for host in self.hosts:
                stack.enter_context(self._namespace(host))
            self._ip(hub, "link add eth0 type bridge")
            for number, host in enumerate(others):
                self._ip(hub, f"link add port{number} type veth peer name eth0 netns {self._name(host)}")
                self._ip(hub, f"link set port{number} master eth0 up")
            for host in self.hosts:
                self._ip(host, f"address add {self.address(host)}/24 dev eth0")
                self._ip(host, "link set eth0 up")
                self._ip(host, "link set lo up")
                # Or a host would also ignore those to whom its own packets are lost.
                filters = [f"net.ipv4.conf.{device}.rp_filter=0" for device in ("all", "eth0")]
                run([self._program, "netns", "exec", self._name(host), _sysctl(), *filters])
            stack.enter_context(self.on(hub))
            self._undo = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._undo.close()

    def address(self, host):
        return f"{_SUBNET}.{self.hosts.index(host) + 1}"

    @contextmanager
    def on(self, host):
        """Moves this thread to the host. The sockets, threads and processes that it makes there stay."""
        with open("/proc/thread-self/ns/net") as home, open(f"/run/netns/{self._name(host)}") as there:
            _join(there)
            try:
                yield
            finally:
                _join(home)

    @contextmanager
    def losing(self, sender, receivers):
        """What one host sends to these others vanishes, with no error. Yields a count of those packets."""
        number = next(self._hole_numbers)
        hole = f"hole{number}"
        # Cuts may overlap, and the routes of two must differ in their metric.
        way = f"dev {hole} src {self.address(sender)} metric {number}"
        self._ip(sender, f"link add {hole} arp off type veth peer name {hole}end")
        try:
            for device in (hole, f"{hole}end"):
                self._ip(sender, f"link set {device} addrgenmode none")  # or IPv6's chatter would count
                self._ip(sender, f"link set {device} up")
            for receiver in receivers:
                self._ip(sender, f"route add {self.address(receiver)} {way}")
            yield lambda: self._packets_sent(sender, hole)
        finally:
            self._ip(sender, f"link delete {hole}")

    def _packets_sent(self, host, device):
        (link,) = json.loads(self._ip(host, f"-json -statistics link show {device}"))
        return link["stats64"]["tx"]["packets"]

    @contextmanager
    def _namespace(self, host):
        name = self._name(host)
        try:
            if (made := run([self._program, "netns", "add", name], check=False)).returncode:
                raise NoNamespaces(
                    f"This needs the right to make network namespaces, and `ip netns add` said: "
                    f"{made.stderr.strip()}. Run it as root, and in a container with SYS_ADMIN and NET_ADMIN."
                )
            yield
        finally:
            run([self._program, "netns", "delete", name], check=False)

    def _name(self, host):
        return f"{self._prefix}-{host}"

    def _ip(self, host, words):
        """Always in a namespace of ours, so that the machine's own network is never changed."""
        return run([self._program, "-netns", self._name(host), *words.split()]).stdout


def _sysctl():
    return find_program("sysctl", "procps")


def _join(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), namespace.name)
