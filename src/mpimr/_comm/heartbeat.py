"""The thread that shows that a rank is alive: to the next rank, and from rank 0 to the parent."""

import os
import threading
from collections.abc import Callable

from mpimr._comm import parent
from mpimr._ext.pulse import Pulse


class Heartbeat:
    def __init__(
        self,
        rank: int,
        ring: tuple[int, int, int, int] | None = None,
        on_silence: Callable[[], None] = lambda: None,
    ) -> None:
        """`ring` is for `Pulse.link`. `on_silence` is called if the rank before is silent."""
        self.pulse = Pulse(parent.channel, b"" if rank else parent.line("alive"))
        if ring:
            self.pulse.link(*ring)
        stopped, self._stop = os.pipe()

        def beat() -> None:
            if self.pulse.run(stopped):
                on_silence()

        self._thread = threading.Thread(target=beat, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        os.write(self._stop, b".")
        self._thread.join()
