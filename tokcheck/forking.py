"""Makes it safe to fork while another thread is inside tokcheck.

A forked process has only the thread that forked, so a lock that another thread held stays locked for good. Python takes
two kinds of lock on tokcheck's behalf: one for each module being imported, and before 3.12 one for each
`cached_property`. The locks around child processes are looked after in `runtimes/child/worker.py`.
"""

import _thread
import os
import sys
import time

_LONGEST_WAIT_SECONDS = 30
_POLL_SECONDS = 0.005


def install() -> None:
    if sys.platform == "win32":
        return
    os.register_at_fork(before=_wait_for_imports)
    if sys.version_info < (3, 12):
        os.register_at_fork(after_in_child=_unlock_cached_properties)


def _wait_for_imports() -> None:
    """tokcheck imports most things on first use, and half an import cannot be repaired after the fork."""
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    while _is_importing_in_another_thread() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


def _is_importing_in_another_thread() -> bool:
    for thread, innermost in sys._current_frames().items():
        frame, is_in_import = (innermost if thread != _thread.get_ident() else None), False
        while frame is not None:
            is_in_import = is_in_import or frame.f_code.co_filename.startswith("<frozen importlib")
            if is_in_import and _is_ours(frame.f_globals.get("__name__")):
                return True
            frame = frame.f_back
    return False


def _unlock_cached_properties() -> None:
    from functools import cached_property

    modules = [module for name, module in list(sys.modules.items()) if _is_ours(name)]
    classes = {value for module in modules for value in vars(module).values() if isinstance(value, type)}
    for member in (member for owner in classes for member in vars(owner).values()):
        if isinstance(member, cached_property):
            vars(member)["lock"] = type(vars(member)["lock"])()


def _is_ours(module_name: object) -> bool:
    return str(module_name).partition(".")[0] == "tokcheck"
