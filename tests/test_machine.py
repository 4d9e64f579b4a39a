import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import threadpoolctl

import t7
from t7 import machine, nn, thread_count
from t7.backends.cpu.executor import buffers

MB = 10**6
NO_V1_QUOTA = 2**63 - 4096


@pytest.fixture
def system(tmp_path, monkeypatch):
    """Stands in for /proc and /sys/fs/cgroup, on 64 cores with 8 GiB free."""
    monkeypatch.setattr(machine, "_PROC", tmp_path / "proc")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(machine, "core_count", lambda: 64)

    def write(membership, files):
        texts = {f"cgroup/{name}": text for name, text in files.items()}
        texts["proc/self/cgroup"] = membership
        texts["proc/meminfo"] = f"MemAvailable:  {7 << 20} kB\nSwapFree:  {1 << 20} kB"
        for name, text in texts.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


def v1_cpu(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {}, 64),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "9000000 100000"}, 64),
        ("0::/a:b/c", {"a:b/cpu.max": "125000 50000", "a:b/c/cpu.max": "400000 100000"}, 3),
        ("0::/mine", {"other/cpu.max": "100000 100000"}, 64),
        ("3:cpuset:/\n2:cpu,cpuacct:/docker/unmounted\n0::/", v1_cpu("cpu", 400000), 4),
        ("2:cpu:/job", v1_cpu("cpu", -1) | v1_cpu("cpu/job", -1), 64),
    ],
)
def test_threads_follow_the_quota(system, monkeypatch, membership, files, cores):
    system(membership, files)
    monkeypatch.setattr(thread_count, "_chosen", None)
    monkeypatch.delenv("T7_NUM_THREADS", raising=False)
    assert thread_count.get_num_threads() == cores


@pytest.mark.parametrize(
    ("membership", "files", "room"),
    [
        ("0::/", {"memory.max": "max", "memory.current": 5}, 8 << 30),
        ("0::/", {"memory.max": 900, "memory.current": 200}, 700),
        ("0::/", {"memory.max": 900, "memory.current": 950}, 0),
        (
            "0::/pod/app",
            {
                "pod/memory.max": 900,
                "pod/memory.current": 890,
                "pod/memory.stat": "anon 290\nfile 600\nactive_file 400\ninactive_file 100",
                "pod/app/memory.max": 800,
                "pod/app/memory.current": 100,
            },
            510,
        ),
        (
            "4:memory:/job",
            {
                "memory/memory.limit_in_bytes": NO_V1_QUOTA,
                "memory/memory.usage_in_bytes": 5000,
                "memory/job/memory.limit_in_bytes": 900,
                "memory/job/memory.usage_in_bytes": 500,
                "memory/job/memory.stat": "inactive_file 1\ntotal_inactive_file 30",
            },
            430,
        ),
    ],
)
def test_available_memory_follows_the_quota(system, membership, files, room):
    system(membership, files)
    assert machine.available_memory() == room


def test_a_system_without_these_files(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "_PROC", tmp_path)
    assert machine.usable_cores() == machine.core_count()
    assert machine.available_memory() > 100 * MB


def forward(model, x):
    return model.forward(x)


def compiled(model, x):
    return t7.compile(model)(x)


@pytest.mark.parametrize("run", [forward, compiled])
def test_a_tiny_model_that_asks_for_more_than_there_is(spare_memory, run):
    spare_memory(200 * MB)
    with pytest.raises(t7.T7Error, match="memory"):
        run(nn.Padding(1, 2 * 10**9), np.ones(4, np.float32))
    assert run(nn.Padding(1, 10**6), np.ones(4, np.float32)).shape == (10**6 + 4,)


@pytest.mark.parametrize("run", [forward, compiled])
def test_results_that_fit_one_by_one_but_not_together(spare_memory, run):
    model = nn.ConcatTable()
    for _ in range(100):
        model.add(nn.Sequential().add(nn.Padding(1, 10**6)).add(nn.AddConstant(1)))
    spare_memory(100 * MB)
    with pytest.raises(t7.T7Error, match="memory"):
        run(model, np.ones(4, np.float32))


def test_storages_that_fit_one_by_one_but_not_together(spare_memory, tmp_path):
    t7.save(tmp_path / "a.t7", [np.zeros(MB, np.uint8) for _ in range(30)])
    spare_memory(50 * MB)
    with pytest.raises(t7.T7Error, match=r"a\.t7.*not enough memory"):
        t7.load(tmp_path / "a.t7")


def test_recycled_memory_is_given_up_before_a_refusal(spare_memory):
    spare_memory(150 * MB)
    for megabytes in (80, 60, 100):
        buffers.empty([megabytes * MB // 4]).fill(0)
    assert nn.Padding(1, 10**7).forward(np.ones(1, np.float32)).size == 10**7 + 1


@pytest.mark.parametrize("run", [forward, compiled])
def test_memory_that_the_system_refuses(monkeypatch, run):
    def refusing(allocate, shape, *arguments, **options):
        if np.prod(shape) >= 10**6:
            raise MemoryError
        return allocate(shape, *arguments, **options)

    buffers.release_idle()
    for name in ("full", "zeros", "empty"):
        monkeypatch.setattr(np, name, partial(refusing, getattr(np, name)))
    with pytest.raises(t7.T7Error, match="memory"):
        run(nn.Padding(2, 10**6), np.ones((1, 1, 1, 1), np.float32))


_PRODUCTS = """
import numpy, t7, threadpoolctl
from t7 import machine, nn
x = numpy.ones((100, 100))
for model, input in (nn.MM(), [x, x]), (nn.Linear(100, 100).double(), x):
    for threads in 1, machine.core_count():
        t7.set_num_threads(threads)
        model.forward(input)
        print(*(library["num_threads"] for library in threadpoolctl.threadpool_info()))
"""


def test_blas_keeps_to_the_thread_count():
    if machine.core_count() < 2 or "openblas" not in str(threadpoolctl.threadpool_info()):
        pytest.skip("needs two cores, and a numpy with OpenBLAS")
    settings = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    printed = subprocess.check_output([sys.executable, "-c", _PRODUCTS], env=settings, text=True)
    assert printed.split() == ["1", "2", "1", "2"]
