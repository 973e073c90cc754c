import math

import pytest
import torch

from bistable.cli.job import dry_run
from bistable.cli.job.build import Builder
from bistable.core import memory
from bistable.runs.summary import Launch
from tests.support import QUIET, TINY, mentions, summary_of

GB = 10**9


@pytest.mark.parametrize(
    ("line", "folder", "limit", "none", "stat"),
    [
        ("0::/job/step", "", "memory.max", "max", "anon 300\nanon_thp 7\nfile 500"),
        ("4:memory:/job/step", "memory", "memory.limit_in_bytes", 2**63, "total_rss 300\ncache 5"),
    ],
)
def test_the_limit_of_a_cgroup_counts(tmp_path, monkeypatch, line, folder, limit, none, stat):
    (tmp_path / "cgroup").write_text(f"7:cpu,cpuacct:/other\n{line}\n")
    (step := tmp_path / folder / "job/step").mkdir(parents=True)
    (step / limit).write_text(f"{none}\n")
    (step.parent / limit).write_text("1000\n")
    (step.parent / "memory.stat").write_text(stat)
    monkeypatch.setattr(memory, "MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    assert memory.available_bytes() == 700


def test_running_siblings_count_once(monkeypatch):
    sweep = Launch(id="", group="", command="", workers=4, memory=16 * GB)
    for left, part in (16 * GB, 4 * GB), (5 * GB, 4 * GB), (3 * GB, 3 * GB):
        monkeypatch.setattr(dry_run, "available_bytes", lambda left=left: left)
        assert dry_run._free(torch.device("cpu"), sweep) == part


def test_the_peak_is_of_what_the_block_allocates():
    with memory.PeakMemory():
        older = torch.empty(5000)
    with memory.PeakMemory() as counted:
        del older
        torch.empty(9000)
        counted.restart()
        for _ in range(3):
            torch.empty(1000), torch.empty(500)
    assert counted.peak == 4 * 1500


def test_freeing_older_memory_does_not_hide_an_allocation_of_the_same_size():
    with memory.PeakMemory():
        older = torch.empty(5000)
    with memory.PeakMemory() as counted:
        kept = [torch.empty(5000)]
        del older
        kept.append(torch.empty(1000))
    assert counted.peak == 4 * 6000


@pytest.mark.slow
@pytest.mark.parametrize("choice", ["hypergradient=auto", "hypergradient=unrolled", "model=cnn"])
def test_a_huge_inner_loop_is_refused_untried(bistable, monkeypatch, choice):
    tried, solver = [], Builder.solver
    monkeypatch.setattr(Builder, "solver", lambda b, d: tried.append(b.config.T) or solver(b, d))
    monkeypatch.setattr(dry_run, "available_bytes", lambda: 16 * GB)
    assert mentions(bistable(*QUIET, choice, "T=1000000", fails=True).err, "GB", "repeats")
    assert max(tried) <= 64


@pytest.mark.parametrize(
    ("T", "segment", "free", "measured"),
    [
        (1, None, 10**6, [1]),
        (2, None, 10**6, [2]),
        (32, None, 10**6, [2, 32]),
        (5000, None, 10**6, [2, 64]),
        (5000, None, 1000, [2, 6]),  # 64 steps would not fit
        (5000, None, 200, [2]),
        (5000, 8, 10**6, [2, 8, 16, 64]),
        (5000, 8, 2000, [2, 8, 16, 32]),
        (10**6, 10**5, 10**6, [2, 64]),  # one segment would not fit
    ],
)
def test_two_points_give_the_peak_and_none_is_too_large_to_try(T, segment, free, measured):
    def peak(steps):
        """A graph takes 100 bytes, and so does an iterate."""
        graphs = min(steps, segment or steps)
        return 100 * graphs + 100 * math.ceil(steps / graphs)

    tried = []
    estimate = dry_run._estimate_peak(lambda t: tried.append(t) or peak(t), T, segment, free, free)
    assert tried == measured
    assert all(peak(t) <= free for t in tried[1:])
    if peak(T) <= free:
        assert estimate == peak(T)
    else:
        assert free < estimate <= peak(T)


@pytest.mark.slow
def test_segments_that_fit_are_not_refused(bistable, monkeypatch):
    run = [*TINY, "hypergradient=unrolled", "T=64", "K=1"]
    bistable(*run, "hypergradient.segment=8", "hydra.run.dir=out")
    needed = 4 * 1e6 * summary_of("out")["cost"]["mb_per_replica"]
    monkeypatch.setattr(dry_run, "available_bytes", lambda: 1.5 * needed)
    bistable(*run, "hypergradient.segment=8")
    assert mentions(bistable(*run, fails=True).err, "GB", "repeats")


def test_what_the_replicas_share_is_charged_once(bistable, module, monkeypatch):
    module(
        "mine",
        """
        import torch

        class Net(torch.nn.Linear):
            def __init__(self):
                super().__init__(784, 10)
                self.base = torch.nn.Parameter(torch.zeros(1_000_000), requires_grad=False)

            def forward(self, images):
                return super().forward(images.flatten(1)) + self.base[:10]
        """,
    )
    run = [word for word in TINY if not word.startswith(("model", "repeats"))]
    run += ["model._target_=mine.Net", "check_model=false", "T=1", "K=1"]
    monkeypatch.setattr(dry_run, "available_bytes", lambda: 20e6)  # five bases
    bistable(*run, "repeats=5", "hydra.run.dir=out")
    assert summary_of("out")["replicas"] == 10
    # Each replica's weights take 31 kB.
    assert mentions(bistable(*run, "repeats=300", fails=True).err, "GB", "repeats")


def test_a_gpus_cache_counts_as_free_and_each_worker_gets_its_share(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (2 * GB, 24 * GB))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 20 * GB)  # by an earlier job
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 1 * GB)
    gpu, sweep = torch.device("cuda"), Launch(id="", group="", command="", workers=4)
    assert (dry_run._free(gpu, None), dry_run._free(gpu, sweep)) == (21 * GB, 5 * GB)


def test_running_out_of_memory_in_the_dry_run_is_a_refusal(bistable, monkeypatch):
    def try_step(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(Builder, "try_step", try_step)
    assert mentions(bistable(*TINY, fails=True).err, "GB", "repeats")


@pytest.mark.slow
def test_a_long_loops_memory_is_extrapolated_well(bistable, monkeypatch):
    run = [*TINY, "hypergradient=unrolled", "T=100", "K=1"]
    monkeypatch.setattr(dry_run, "LONG", 100)
    bistable(*run, "hydra.run.dir=measured")
    monkeypatch.setattr(dry_run, "LONG", 32)
    bistable(*run, "hydra.run.dir=guessed")
    measured, guessed = (summary_of(f)["cost"]["mb_per_replica"] for f in ("measured", "guessed"))
    assert guessed == pytest.approx(measured, rel=0.05)
