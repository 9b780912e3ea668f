"""When a job of many ranks fails, its log should hold the cause, once and first."""

from __future__ import annotations

import os
import re
import socket
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, NoReturn

from introfactor.console import say
from introfactor.errors import UserError
from introfactor.launcher.placement import Placement, find_placement

if TYPE_CHECKING:
    from torch.distributed import Store

# Time for the rank that knows the cause to give it, and for the launcher to end the others.
_GRACE_SECONDS = 5
# gloo raises plain RuntimeErrors, so only the words tell a lost peer from a fault of this rank's own.
_LOST_PEER = re.compile(
    r"(closed|reset) by (remote )?peer|Broken pipe|remote process exited|Connection was likely closed"
)


@contextmanager
def first_rank_speaks() -> Iterator[None]:
    """For checks that every rank makes before they have met: rank 0 reports a mistake, and the others hold back."""
    try:
        yield
    except UserError:
        if find_placement().rank > 0:
            time.sleep(_GRACE_SECONDS)
        raise


def leave(error: Exception, placement: Placement, store: Store) -> NoReturn:
    """Report `error` unless another rank was first, and exit without the clean-up that would wait for the others."""
    from introfactor.launcher.rendezvous import wait_until

    who = f"rank {placement.rank} on {socket.gethostname()}"
    if isinstance(error, RuntimeError) and _LOST_PEER.search(str(error)):
        time.sleep(_GRACE_SECONDS)
        say(f"error: {who} stops, because another rank has died.")
    else:
        is_first = True
        # The store is gone if rank 0 is.
        with suppress(RuntimeError):
            is_first = store.add("failed", 1) == 1
        if is_first and isinstance(error, UserError):
            say(f"error: {error}")
        elif is_first:
            say(f"error: {who} failed:\n{''.join(traceback.format_exception(error)).rstrip()}")
        with suppress(RuntimeError):
            if is_first:
                store.set("reported", "")
            # The launcher ends every rank as soon as one exits, so none does before the report is out.
            wait_until(lambda: store.check(["reported"]), _GRACE_SECONDS)
            store.add("left", 1)
            if placement.rank == 0:
                wait_until(lambda: store.add("left", 0) == placement.size, _GRACE_SECONDS)
    sys.stdout.flush()
    os._exit(1)
