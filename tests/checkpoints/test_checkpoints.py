"""`save` and `load`: exact round trips, an old file that survives, and errors that name the cause."""

import collections
import io
import json
import math
import os
import pickle
import re
import stat
import struct
import threading
import tracemalloc
import zipfile
import zlib
from collections import OrderedDict
from unittest import mock

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from helpers import ROOT, counting, needs_posix, python

import nabla_lite as nb
from nabla_lite.compiler.ir.dtypes import SUPPORTED


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def exactly(value):
    """Equal for two nests only if their types, order and bits are."""
    if isinstance(value, nb.Tensor | np.ndarray | np.generic):
        array = np.array(value)
        return type(value), array.dtype, array.shape, array.tobytes()
    if isinstance(value, dict | list | tuple):
        return type(value), list(map(exactly, value.items() if isinstance(value, dict) else value))
    return type(value), struct.pack("d", value) if isinstance(value, float) else value


def version_1_state():
    """What tests/files/version_1.safetensors holds. Neither may ever change."""
    return {
        "model": OrderedDict([("fc.weight", nb.tensor([[1.5, -2.0]])), ("fc.bias", nb.tensor(np.float16([3])))]),
        "optimizer": {"state": {0: {"step": nb.tensor(7)}}, "param_groups": [{"lr": 1e-3, "betas": (0.9, 0.999)}]},
        "numpy": [np.uint8([1, 2]), np.float64(0.1), np.zeros((0, 2), bool)],
        "plain": [None, True, -3, -(2**70), 2.0, -0.0, math.inf, math.nan, "naïve"],
        "__metadata__": nb.tensor([True]),
    }


def test_a_file_of_version_1_opens():
    assert exactly(nb.load(ROOT / "tests" / "files" / "version_1.safetensors")) == exactly(version_1_state())


def awkward_keys():
    keys = ["z", "", "a.b", "a/b", "__metadata__", "__metadata__#2", "0", 0, -1, 2**80, "tensor", '\0\n"é😀', "\udc80"]
    return {key: nb.tensor(position) for position, key in enumerate(keys)} | {"a": {"b": nb.tensor(-1)}}


STATES = {
    "version 1": version_1_state,
    "keys": awkward_keys,
    "bare tensor": lambda: nb.tensor([1.0]),
    "bare array": lambda: np.arange(3),
    "none": lambda: None,
    "empty": lambda: [{}, [], (), OrderedDict(), "", nb.tensor(np.zeros((2, 0, 3)))],
    "numbers": lambda: [2**53 - 1, 2**53, 7**6000, 5e-324, 1e308, 1e22, -math.inf, -math.nan, False, np.True_],
    "like the format": lambda: [{"tensor": "x"}, {"float": "nan"}, {"dict": []}],
    "dtypes": lambda: {d.name: nb.tensor(np.arange(6).reshape(2, 3).astype(d)) for d in SUPPORTED},
    "layouts": lambda: [np.arange(6).reshape(2, 3).T, np.arange(9)[::-2], np.broadcast_to(1.5, (2, 2)), np.array(3)],
    "repeated": lambda: [[nb.tensor(1)]] * 2,
}


@pytest.mark.parametrize("name", STATES)
def test_round_trip(name, path):
    nb.save(STATES[name](), str(path))
    assert exactly(nb.load(str(path), widen=False)) == exactly(STATES[name]())
    assert os.listdir(path.parent) == [path.name]


def test_byte_swapped_arrays_keep_their_values(path):
    nb.save([np.array([1.5, 2], ">f4"), np.array(3, ">i2")], path)
    assert exactly(nb.load(path)) == exactly([np.float32([1.5, 2]), np.array(3, np.int16)])


def test_other_readers_see_readable_names_and_both_tied_weights(path):
    weight = nb.tensor([1.0, 2.0], requires_grad=True)
    nb.save({"model": {"fc.weight": weight, "head.weight": weight}, "moments": [weight]}, path)
    seen = {name: array.tolist() for name, array in safetensors.numpy.load_file(path).items()}
    assert seen == {"model.fc.weight": [1, 2], "model.head.weight": [1, 2], "moments.0": [1, 2]}
    assert not nb.load(path)["moments"][0].requires_grad


def test_saving_runs_one_program_and_exposes_nothing(path):
    w = nb.tensor([1.0, 2.0], requires_grad=True)
    shared = w.exp()
    state = [shared + 1, shared * 2, w]
    nodes = [tensor._node for tensor in state]
    with counting() as grown:
        nb.save(state, path)
    assert grown["launched"] == 1
    assert all(tensor._node is node for tensor, node in zip(state, nodes, strict=True))
    assert not any(tensor._node.value.was_exposed for tensor in state + nb.load(path))
    state[1].backward()
    np.testing.assert_allclose(w.grad, 2 * np.exp([1, 2]), 1e-6)


def test_neither_holds_a_second_copy(path):
    state, size = {"w": nb.tensor(np.ones(2**21 + 2**19, np.float32))}, 10 * 2**20
    tracemalloc.start()
    try:
        nb.save(state, path)
        saving = tracemalloc.get_traced_memory()[1]
        loaded = nb.load(path)
        loading = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert saving < 0.1 * size
    assert loading < 1.2 * size
    path.write_bytes(b"")  # nothing still reads from the file
    assert loaded["w"].numpy().all()


def holding_itself():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (nb.nn.ReLU(), r" is a ReLU.*Save its state_dict\(\)"),
        (lambda: 0, " is a function.*Leave it out"),
        (collections.Counter(), r" is a Counter.*dict\(\)"),
        (collections.namedtuple("Pair", "a b")(1, 2), r" is a Pair.*tuple\(\)"),
        (np.ma.array([1]), " is a MaskedArray"),
        (np.array([1], "m8[s]"), " cannot be saved.*timedelta64"),
        (np.array([None]), " cannot be saved.*object"),
        ({1.5: 0}, " has the key 1.5"),
        ({True: 0}, " has the key True"),
        (holding_itself(), r"\[0\] is a list that contains itself"),
    ],
)
def test_what_cannot_be_saved_is_named_before_any_file_is_touched(value, message, path):
    with pytest.raises((TypeError, ValueError), match=r"state\['a'\]\[1\]" + message):
        nb.save({"a": [0, value]}, path)
    assert os.listdir(path.parent) == []


def test_neither_works_inside_a_trace(path):
    nb.save(1, path)
    for call in (lambda: nb.save(2, path), lambda: nb.load(path)):
        with pytest.raises(RuntimeError, match=r"test_checkpoints.py:\d+ is inside a traced function"):
            nb.jit(call)()
    assert nb.load(path) == 1


def test_bad_paths(path):
    with pytest.raises(FileNotFoundError, match=r"missing folder.*absent"):
        nb.save(1, path.parent / "absent" / "x")
    with pytest.raises(FileExistsError, match="folder"):
        nb.save(1, path.parent)
    with pytest.raises(TypeError, match="path must be"):
        nb.save(path, {})
    with pytest.raises(FileNotFoundError, match=path.name):
        nb.load(path)
    with pytest.raises(IsADirectoryError, match=path.parent.name):
        nb.load(path.parent)
    assert os.listdir(path.parent) == []


@needs_posix
def test_permissions_follow_the_umask_or_the_old_file(path):
    previous = os.umask(0o027)
    try:
        nb.save(1, path)
        assert stat.S_IMODE(path.stat().st_mode) == 0o640
        path.chmod(0o604)
        nb.save(2, path)
        assert stat.S_IMODE(path.stat().st_mode) == 0o604
    finally:
        os.umask(previous)


@needs_posix
def test_a_link_is_followed_and_a_long_name_works(tmp_path):
    target, link = tmp_path / ("é" * 127), tmp_path / "latest"
    link.symlink_to(target.name)
    for step in (1, 2):
        nb.save(step, link)
        assert (link.is_symlink(), nb.load(target)) == (True, step)


def test_ctrl_c_leaves_the_old_file(path):
    nb.save("old", path)
    with mock.patch("os.fsync", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        nb.save("new", path)
    assert (nb.load(path), os.listdir(path.parent)) == ("old", [path.name])


@needs_posix
def test_running_out_of_room_or_a_kill_leaves_the_old_file(path):
    """A limit on file size fails the write halfway. With its signal not ignored, it kills the process there."""
    nb.save("old", path)
    printed = python(f"""
        import os, resource, signal
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        try:
            nb.save(np.ones(100_000), {str(path)!r})
        except OSError as error:
            print(error, os.listdir({str(path.parent)!r}), flush=True)
        if not os.fork():
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            nb.save(np.ones(100_000), {str(path)!r})
        print(os.WIFSIGNALED(os.wait()[1]))
    """)
    assert re.search(r"cannot write .*run.safetensors.*File too large.* \['run.safetensors'\]\nTrue$", printed)
    assert nb.load(path) == "old"


@needs_posix
def test_a_save_during_a_load_gives_a_whole_state(path):
    nb.save([np.arange(3)], path)
    newer, safe_open = [[np.arange(50.0)]], safetensors.safe_open

    def open_after_a_save(*args, **options):
        if newer:
            nb.save(newer.pop(), path)
        return safe_open(*args, **options)

    with mock.patch("safetensors.safe_open", open_after_a_save):
        assert exactly(nb.load(path)) == exactly([np.arange(50.0)])


def test_a_save_outlasts_a_reader_that_has_the_old_file_open(path):
    nb.save("old", path)
    with path.open("rb") as reader:
        threading.Timer(0.1, reader.close).start()
        nb.save("new", path)
    assert nb.load(path) == "new"


def zip_archive(_):
    with zipfile.ZipFile(memory := io.BytesIO(), "w") as archive:
        archive.writestr("data.pkl", "")
    return memory.getvalue()


DAMAGE = [
    (lambda good: b"", "it is empty"),
    (lambda good: good[:-1], "cut short"),
    (lambda good: good[:40], "cut short"),
    (lambda good: good + b"\n", "cut short or damaged"),
    (lambda good: b"<html>Not found</html>", "not a safetensors file"),
    (lambda good: pickle.dumps({"w": [1.0] * 9}), "pickle.*torch.save"),
    (zip_archive, "zip archive.*torch.save"),
    (lambda good: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS pointer"),
    (lambda good: good[:-1] + b"\1", "'w' does not match its checksum"),
    (lambda good: good.replace(b"F32", b"I32"), "'w' does not match its checksum"),
    (lambda good: good.replace(b"[2,3]", b"[3,2]"), "'w' does not match its checksum"),
    (lambda good: good.replace(b'"w":{', b'"v":{'), "'w' is missing"),
    (lambda good: good.replace(b"0.125", b"0.126"), "structure does not match its checksum"),
    (lambda good: good.replace(b'version":"1', b'version":"2'), "format 2.*Upgrade"),
    (lambda good: good.replace(b'version":"1', b'version":"x'), "damaged.*version"),
]


@pytest.mark.parametrize(("damage", "cause"), DAMAGE, ids=[cause for _, cause in DAMAGE])
def test_damage_is_named(damage, cause, path):
    nb.save({"w": nb.tensor(np.ones((2, 3), np.float32)), "lr": 0.125}, path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=f"{path.name}: .*{cause}"):
        nb.load(path)


def test_no_flipped_bit_changes_the_state_unnoticed(path):
    state = {"w": np.float32([1, 2]), "n": (3, nb.tensor([4]))}
    nb.save(state, path)
    good, errors = path.read_bytes(), []
    for position in range(len(good)):
        with path.open("r+b") as file:
            file.write(good[:position] + bytes([good[position] ^ 1]) + good[position + 1 :])
        try:
            assert exactly(nb.load(path)) == exactly(state), good[: position + 1]
        except ValueError as error:
            errors.append(str(error))
    assert len(errors) > 0.9 * len(good)
    assert all(path.name in error for error in errors)


@pytest.mark.parametrize(
    "structure", ['{"dict":[[[],1]]}', '{"set":[]}', '{"tuple":3}', '{"float":"0"}', '{"array":"x"}', "[", "null"]
)
def test_a_wrong_structure_with_a_right_checksum(structure, path):
    fields = {
        "version": 1,
        "structure": structure,
        "structure_checksum": zlib.crc32(structure.encode()),
        "checksums": {},
    }
    safetensors.numpy.save_file({"w": np.ones(1)}, path, {f"nabla_lite.{k}": str(v) for k, v in fields.items()})
    with pytest.raises(ValueError, match=f"{path.name}: .*damaged"):
        nb.load(path)


def foreign_file(path, code, data):
    header = json.dumps({"w": {"dtype": code, "shape": [len(data)], "data_offsets": [0, data.nbytes]}}).encode()
    path.write_bytes(struct.pack("<Q", len(header)) + header + data.tobytes())
    return path


def test_every_bfloat16_loads_exactly(path):
    patterns = np.arange(2**16, dtype=np.uint32)
    loaded = nb.load(foreign_file(path, "BF16", patterns.astype(np.uint16)))["w"].numpy()
    assert (loaded.dtype, loaded[0x3FC0]) == (np.float32, 1.5)
    np.testing.assert_array_equal(loaded.view(np.uint32), patterns << 16)


@pytest.mark.parametrize(("code", "dtype"), [("F8_E4M3", np.uint8), ("F8_E5M2", np.uint8)])
def test_other_dtypes_are_refused_by_name_and_key(code, dtype, path):
    with pytest.raises(ValueError, match=f"'w' has dtype {code}"):
        nb.load(foreign_file(path, code, np.zeros(2, dtype)))


@pytest.fixture
def sharded(tmp_path):
    files = {"b": "model-00001-of-00002.safetensors", "é": "model-00002-of-00002.safetensors"}
    for number, (name, file) in enumerate(files.items()):
        safetensors.numpy.save_file({name: np.full(2, number, "f")}, tmp_path / file)
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {}, "weight_map": files}, ensure_ascii=False), "utf-8")
    return index


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_sharded_checkpoint_opens_by_its_index_or_its_folder(sharded, encoding):
    sharded.write_text(sharded.read_text("utf-8"), encoding)
    for path in (sharded, sharded.parent, str(sharded.parent)):
        assert {name: x.tolist() for name, x in nb.load(path).items()} == {"b": [0, 0], "é": [1, 1]}


def test_a_folder_with_one_file_and_a_checkpoint_that_is_named_like_an_index(tmp_path):
    nb.save({"epoch": 3}, tmp_path / "run.safetensors")
    nb.save({"epoch": 4}, tmp_path / "run.json")
    assert (nb.load(tmp_path), nb.load(tmp_path / "run.json")) == ({"epoch": 3}, {"epoch": 4})


@pytest.mark.parametrize(
    ("contents", "error", "cause"),
    [
        ('{"weight_map": {"b": "gone.safetensors"}}', FileNotFoundError, "shard.*missing.*gone"),
        ('{"weight_map": {"c": "model-00001-of-00002.safetensors"}}', ValueError, "'c'.*lacks it"),
        ('{"weight_map": {"b": "../other.safetensors"}}', ValueError, "outside its folder"),
        ('{"model_type": "gpt2"}', ValueError, "weight_map"),
        ('{"weight_map": ', ValueError, "valid JSON"),
        (None, IsADirectoryError, "no index"),
    ],
)
def test_a_broken_sharded_checkpoint_names_the_cause(sharded, contents, error, cause):
    sharded.write_text(contents) if contents else sharded.unlink()
    with pytest.raises(error, match=cause):
        nb.load(sharded.parent)


def test_a_tied_weight_needs_only_one_of_its_names():
    model = nb.nn.Sequential(nb.nn.Embedding(3, 2), nb.nn.Linear(2, 3))
    model[1].weight = model[0].weight
    assert model.load_state_dict({"0.weight": nb.ones(3, 2), "1.bias": nb.ones(3)}) == ([], [])
    assert model[1].weight.sum().item() == 6
    with pytest.raises(RuntimeError, match=r"missing keys: '0\.weight', '1\.weight'"):
        model.load_state_dict({"1.bias": nb.ones(3)})


def test_the_advice_for_pytorchs_tensors_works(path):
    torch = pytest.importorskip("torch")
    weight = torch.nn.Parameter(torch.ones(2, dtype=torch.bfloat16))
    with pytest.raises(TypeError, match=r"state\['w'\].*PyTorch's.*nb\.from_dlpack\(t\.detach\(\)\)"):
        nb.save({"w": weight}, path)
    nb.save({"w": nb.from_dlpack(weight.detach())}, path)
    assert nb.load(path)["w"].tolist() == [1, 1]
