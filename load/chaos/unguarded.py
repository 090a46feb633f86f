"""The command line with one of the owner's guards taken out, to show that the checker notices.

Arguments: the guard, and then those of `hardwon`.
"""

import sys
from contextlib import AbstractContextManager
from unittest.mock import patch

from hardwon.ops import cli
from hardwon.streams.dedup import Seen
from hardwon.streams.kafka.journal import Journal

_REMOVALS: dict[str, AbstractContextManager[object]] = {
    "dedup": patch.object(Seen, "sift", lambda _, rows, tally: list(rows)),
    "restore": patch.object(Journal, "restore", lambda _, key, value: None),
}

if __name__ == "__main__":
    with _REMOVALS[sys.argv.pop(1)]:
        cli.run()
