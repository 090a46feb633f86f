"""Prints which datagrams cross between two hosts under each fault. Run it through `ISOLATE`."""

import ctypes
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

from hardwon.load.chaos.network import Network

BURST = 80


def socket_on(host):
    """A thread may enter a network namespace alone, and its sockets stay there."""

    def create():
        with Path(host.prefix[-1].removeprefix("--net=")).open() as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
        own = socket.socket(type=socket.SOCK_DGRAM)
        own.bind((host.address, 0))
        return own

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(create).result()


def arrived(sender, receiver, count=1):
    sender.setblocking(False)
    receiver.settimeout(0.3)
    for _ in range(count):
        with suppress(BlockingIOError):  # The link's queue is full.
            sender.sendto(bytes(1000), receiver.getsockname())
    for number in range(count):
        try:
            receiver.recv(1000)
        except TimeoutError:
            return number
    return count


if __name__ == "__main__":
    with ExitStack() as resources:
        network = Network(resources)
        here, there = network.add_host(), network.add_host()
        one, two = socket_on(here), socket_on(there)

        def report(state):
            print(f"{state}:", *["there"] * arrived(one, two), *["back"] * arrived(two, one))

        def report_burst(state):
            print(
                f"{state}:", "passes" if arrived(one, two, BURST) == BURST else "drops", "a burst"
            )

        # The kernel brings a new link up in the background, and drops what is sent meanwhile.
        assert any(arrived(socket_on(here), socket_on(there)) for _ in range(50))
        report("whole")
        with network.dropping([(here, there)]):
            with network.dropping([(here, there)]):
                report("one way, twice")
            report("one way, once")
        report("mended")
        with network.slowing(here):
            report_burst("slow")
        report_burst("fast")
