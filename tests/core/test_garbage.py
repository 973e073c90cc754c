import gc
import sys
import weakref
from types import ModuleType

from bistable.core.imports import collect_garbage, unfreeze


class Cycle:
    def __init__(self):
        self.own = self


def test_a_job_is_freed_and_what_it_imported_is_not_visited_again(monkeypatch):
    collect_garbage()
    monkeypatch.setitem(sys.modules, "late", late := ModuleType("late"))
    late.objects = [Cycle() for _ in range(10_000)]
    for _ in range(2):
        job = weakref.ref(Cycle())
        collect_garbage()
        assert job() is None and len(gc.get_objects()) < 5000


def test_what_a_call_from_python_has_unfrozen_is_frozen_again_by_the_next_job():
    collect_garbage()
    unfreeze()
    assert gc.get_freeze_count() == 0
    collect_garbage()
    assert gc.get_freeze_count() > 0
