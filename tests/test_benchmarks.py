"""The benchmarks compute the right values, count their work rightly, and report failures without stopping."""

import json
import math
import sys
from unittest import mock

import numpy as np
import pytest
from helpers import ROOT

with mock.patch.object(sys, "path", [*sys.path, str(ROOT / "benchmarks")]):  # it has a gpt2.py, and so has examples/
    import compare
    import gpu
    import selection
    from measurement import Measurement
    from report import TOLERANCE, Report, Row
    from workers import Setting, Worker
    from workloads import WORKLOADS


@pytest.fixture
def reference(tmp_path):
    pytest.importorskip("torch")
    return lambda name: Measurement(name, "reference", "cpu", "tiny", tmp_path)


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_workload_on_the_gpu_agrees_with_float64(name, reference, tmp_path):
    reference(name).expect()
    assert Measurement(name, "nabla_lite", "cuda", "tiny", tmp_path).error()["error"] < TOLERANCE / 10


def test_calls_can_be_timed_on_the_gpu_and_wrong_values_show(reference, tmp_path):
    assert reference("call_overhead").expect() == {"bytes": 3 * 8 * 4, "operations": 16}
    ours = Measurement("call_overhead", "nabla_lite", "cuda", "tiny", tmp_path)
    figures = ours.first() | ours.steady() | ours.error()
    assert (list(figures), figures["error"] < TOLERANCE) == (["first", "steady", "error"], True)
    for wrong in (np.ones(8), np.ones((1, 8)), np.full(8, np.nan)):
        np.savez(tmp_path / "call_overhead.npz", wrong)
        assert "wrong by" in Row({}, {"nabla_lite": ours.error()}).faults()["nabla_lite"]


@pytest.mark.parametrize(
    "name", ["mlp_step", "cnn_step", "tiny_mlp_step", "residual_stage_grad", "decoder_block_grad", "contrastive_step"]
)
def test_the_operations_are_those_that_pytorch_counts(name, reference):
    with pytest.importorskip("torch.utils.flop_counter").FlopCounterMode(display=False) as counter:
        work = reference(name).expect()
    assert work["operations"] == counter.get_total_flops()


def test_groups_and_names_choose_workloads(capsys):
    parser = selection.parser_for("", "tiny", [])
    names = selection.chosen(parser.parse_args(["softmax", "scan", "scan_10"]))
    assert names == ["softmax", "scan_10", "scan_10000", "scan_10000_wide"]
    assert selection.chosen(parser.parse_args([])) == list(WORKLOADS)
    assert selection.frameworks_for("scan_10", ["torch_compile", "jax"]) == ["nabla_lite", "jax"]
    with pytest.raises(SystemExit):
        parser.parse_args(["sofmax"])
    assert "no workload or group is called sofmax" in capsys.readouterr().err


def timed(steady, error=0.0, first=1.0):
    return {"first": first, "steady": steady, "error": error}


def test_the_best_round_counts_unless_one_went_wrong():
    rounds = [timed(3, first=9), timed(1, first=5), timed(2, first=4)]
    assert compare.best_of(rounds) == timed(1, first=9) | {"later": 4}
    assert compare.best_of([*rounds, timed(1, error=1)])["error"] == 1


def test_the_report(tmp_path):
    def row(**frameworks):
        return Row({"bytes": 90, "operations": 100}, frameworks)

    ceilings = {"copy": row(torch_eager=timed(0.9)), "matmul": row(torch_eager=timed(0.1))}
    rows = {
        "softmax": row(nabla_lite=timed(1), torch_compile=timed(9), jax=timed(8)),
        "bias_gelu": row(nabla_lite=timed(2), torch_compile=timed(1), jax=timed(0.1, error=math.nan)),
        "adam_update": row(nabla_lite=timed(1), torch_compile={"failure": "out of time"}),
        "call_overhead": row(nabla_lite=timed(1, error=0.5), torch_compile=timed(2)),
    }
    report = Report(["nabla_lite", "torch_compile", "jax"], ceilings, rows)
    assert report.line("softmax").split()[-4:] == ["8.00x", "0e+00", "90.0%", "copy"]
    assert {
        "fused: geometric mean 2.00x over 2, worst 0.50x (bias_gelu)",
        "small: geometric mean 0.00x over 1, worst 0.00x (call_overhead)",
        "torch_compile: 3 first calls take 3.0 s from an empty cache",
        "FAILED adam_update on torch_compile: out of time",
        "FAILED call_overhead on nabla_lite: wrong by 5.0e-01",
    } < set(report.summary())
    assert [" ".join(line.split()) for line in gpu.against_targets(report)][1:4] == [
        "softmax 9.00x torch.compile: met 90% of a copy: met",
        "bias_gelu 0.50x torch.compile: MISSED 45% of a copy: MISSED",
        "adam_update nanx torch.compile: not measured 90% of a copy: met",
    ]
    report.write(tmp_path / "figures.json")
    assert json.loads((tmp_path / "figures.json").read_text())["rows"]["softmax"]["frameworks"]["jax"] == timed(8)


def test_a_peer_that_fails_stops_no_other(tmp_path):
    pytest.importorskip("torch")
    row = gpu.measure("call_overhead", ["nabla_lite", "absent"], Setting("cpu", "tiny", tmp_path))
    assert row.faults() == {"absent": "AttributeError: module 'frameworks' has no attribute 'absent'"}
    assert list(row.frameworks["nabla_lite"]) == ["first", "steady", "kernels", "error"]


def test_a_worker_that_gives_no_answer_is_stopped_at_the_deadline(tmp_path):
    with Worker("call_overhead", "nabla_lite", Setting("cpu", "tiny", tmp_path, deadline=0)) as worker:
        worker.receive()
        worker.ask("first")
    assert worker.figures == {"failure": "out of time"}
