"""The process of a fault run in network namespaces. It replaces its options with its result."""

import pickle
import signal
import sys
from contextlib import suppress
from pathlib import Path

from hardwon.load.chaos.run import run_faults
from hardwon.load.testbed import Testbed
from hardwon.ops.cli.terminal import set_up
from hardwon.schemas.errors import HardwonError

if __name__ == "__main__":
    set_up()
    signal.signal(signal.SIGINT, lambda *_: None)  # Its parent gets Ctrl-C too, and sends SIGTERM.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    mailbox = Path(sys.argv[1])
    with suppress(KeyboardInterrupt):
        try:
            options = pickle.loads(mailbox.read_bytes())
            report = run_faults(Testbed(mailbox.parent), options, left_out=[])
            mailbox.write_bytes(pickle.dumps(report))
        except HardwonError as error:
            mailbox.write_bytes(pickle.dumps(str(error)))
