"""`--scheduler`, on worker processes that these tests start on the loopback address."""

import json
import os
import pickle
import signal
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import t7
from tests.recipes.networks import chain, noise_picture, pass_through
from tests.training.samples import segmenter, write_scenes

distributed = pytest.importorskip("distributed")
t7_cluster = pytest.importorskip("t7.running.cluster")


@pytest.fixture(scope="module")
def cluster():
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as started:
        yield started


def test_a_cluster_gives_the_same_lines_and_errors(command, cluster):
    Path("samples/digit-4.png").write_text("<html>")
    t7.save("tint.t7", chain(t7.nn.Mean(4), t7.nn.Mean(3)))
    line = "run tint.t7 samples missing.png"
    alone = command(line)
    assert (alone.status, len(alone.out.splitlines())) == (2, 4)
    assert command(line, "--scheduler", cluster.scheduler_address) == alone


def test_a_killed_worker_loses_no_picture(command, cluster, monkeypatch):
    t7.save("same.t7", chain(t7.nn.Identity()))
    Path("in").mkdir()
    for seed in range(200):
        noise_picture(8, 8, seed=seed).save(f"in/{seed}.png")
    with distributed.Client(cluster, set_as_default=False) as client:
        victims = list(client.run(os.getpid).values())[:1]
    write = t7_cluster.write_bytes

    def kill_at_the_first_result(path, content):
        if victims:
            os.kill(victims.pop(), getattr(signal, "SIGKILL", signal.SIGTERM))
        write(path, content)

    monkeypatch.setattr(t7_cluster, "write_bytes", kill_at_the_first_result)
    result = command("run same.t7 in -o out --json --scheduler", cluster.scheduler_address)
    found = [json.loads(line) for line in result.out.splitlines()]
    assert (result.status, victims, len(found)) == (0, [], 200)
    for line in found:
        assert_array_equal(Image.open(line["output"]), Image.open(line["input"]))
    assert not [name for name in cluster.scheduler.worker_plugins if name.startswith("t7-")]
    assert "skipping 200" in command("run same.t7 in -o out --skip-existing").err


def test_no_path_travels_so_the_client_may_run_another_system(command, cluster, monkeypatch):
    sent = []
    submit, install, written = distributed.Client.submit, t7_cluster._install, t7_cluster._written

    def noting(function, place):
        def noted(*arguments, **options):
            sent.append(pickle.dumps(arguments[place]))
            return function(*arguments, **options)

        return noted

    monkeypatch.setattr(distributed.Client, "submit", noting(submit, slice(2, None)))
    monkeypatch.setattr(t7_cluster, "_install", noting(install, 1))
    monkeypatch.setattr(t7_cluster, "_written", noting(written, 1))
    t7.save("stack.t7", chain(pass_through(6)))
    Path("labels.txt").write_text("\n".join("abcdefghij"))
    for line in (
        "digits.t7 samples --labels labels.txt -o OUT.npz",
        "stack.t7 samples/lake.png samples/lake.png -o OUT.npz",
    ):
        assert command(f"run {line}".replace("OUT", "alone")).status == 0
        assert command(f"run {line} --scheduler", cluster.scheduler_address).status == 0
        with np.load("alone.npz") as alone, np.load("OUT.npz") as spread:
            assert_allclose(*(next(iter(one.values())) for one in (alone, spread)), atol=1e-4)
    assert len(sent) > 5
    assert not [message for message in sent if b"pathlib" in message]


def test_a_cluster_gives_the_same_scores(command, cluster):
    write_scenes(Path("scenes"), 6)
    Path("scenes/masks/4.png").write_text("<html>")
    t7.save("segmenter.t7", segmenter())
    line = "eval segmenter.t7 --data scenes --ignore 3 --json"
    alone = command(line)
    assert (alone.status, json.loads(alone.out)["count"]) == (2, 5)
    assert command(line, "--scheduler", cluster.scheduler_address) == alone
