"""The worker threads."""

import ctypes

from t7.backends.cpu.executor import pool


def test_a_worker_stops_spinning_once_its_team_is_dismissed():
    team, yields = pool._Team(2), []

    @ctypes.CFUNCTYPE(None)
    def yield_core():
        yields.append(None)
        if len(yields) == 1:
            team.dismiss()

    pool._serve.callable()(team.mailbox, 1, ctypes.cast(yield_core, ctypes.c_void_p).value)
    assert len(yields) == 1
