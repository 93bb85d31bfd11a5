"""How a process learns of its descendants' dumps."""

import ctypes
import os
from types import SimpleNamespace

from aoe._record import child_dumps


def test_a_process_that_is_refused_a_memfd_notices_no_dump(monkeypatch, tmp_path):
    monkeypatch.setattr(child_dumps, "_own_files", {})
    monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(memfd_create=lambda *_: -1))
    before = dict(os.environ)
    assert not child_dumps.Watcher(tmp_path).dumped()
    assert os.environ == before
