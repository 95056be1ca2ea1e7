"""`DataLoader`: what a batch holds, its order, and resuming."""

import collections
import itertools

import numpy as np
import pytest
from helpers import assert_same, counting

import nabla_lite as nb
from nabla_lite.data import DataLoader, Dataset, TensorDataset

X, Y = np.arange(20, dtype=np.float32).reshape(10, 2), np.arange(10)
Pair = collections.namedtuple("Pair", "x y")


def epoch(loader):
    return [batch.tolist() for batch in loader]


class Rows(Dataset):
    def __len__(self):
        return 10

    def __getitem__(self, index):
        assert type(index) is int
        return X[index], index


PAIRS = {
    "tuple": lambda: (X, Y),
    "named tuple": lambda: Pair(X, Y),
    "layouts": lambda: (np.asfortranarray(X), Y.astype(">i8")),
    "tensors": lambda: TensorDataset(nb.tensor(X), nb.tensor(Y)),
    "list as a column": lambda: (X, Y.tolist()),
    "list of items": lambda: [(nb.tensor(x), y) for x, y in zip(X, Y, strict=True)],
    "class": Rows,
}


@pytest.mark.parametrize("name", PAIRS)
def test_every_kind_of_data_set_gives_the_same_computed_batches_with_no_kernel(name):
    loader = DataLoader(PAIRS[name](), 4, shuffle=True, seed=0, num_workers=2, pin_memory=True)
    with counting() as grown:
        batches = list(loader)
    assert (grown["launched"], len(loader)) == (0, 3)
    assert not any(tensor._node.value.was_exposed for batch in batches for tensor in batch)
    for (x, y), indices in zip(batches, epoch(DataLoader(Y, 4, shuffle=True, seed=0)), strict=True):
        assert_same(x, X[indices])
        assert_same(y, Y[indices])


@pytest.mark.parametrize(
    ("items", "drop_last", "expected"),
    [
        (5, False, [[0, 1], [2, 3], [4]]),
        (5, True, [[0, 1], [2, 3]]),
        (2, True, [[0, 1]]),
        (1, True, []),
        (0, False, []),
    ],
)
def test_the_last_batch(items, drop_last, expected):
    loader = DataLoader(range(items), 2, drop_last=drop_last)
    assert (epoch(loader), len(loader)) == (expected, len(expected))


def test_items_are_nests():
    first = {"pair": Pair(0.5, True), "name": "a", "mixed": [1, np.uint8(1)]}
    second = {"name": "b", "mixed": [2.5, np.uint8(2)], "pair": Pair(1.5, False)}
    (batch,) = DataLoader([first, second], 2)
    assert batch["name"] == ["a", "b"]
    assert_same(batch["pair"].x, np.float32([0.5, 1.5]))
    assert_same(batch["pair"].y, [True, False])
    assert_same(batch["mixed"][0], np.float32([1, 2.5]))
    assert_same(batch["mixed"][1], np.uint8([1, 2]))


def test_a_dict_of_columns_may_hold_strings():
    (batch,) = DataLoader({"y": Y[:2], "name": np.array(["a", "b"])}, 2)
    assert (batch["y"].tolist(), batch["name"]) == ([0, 1], ["a", "b"])


def test_a_subclass_that_changes_items_is_asked_for_them():
    class Doubled(TensorDataset):
        def __getitem__(self, index):
            return super().__getitem__(index)[0] * 2

    assert epoch(DataLoader(Doubled(nb.tensor(Y[:4])), 2)) == [[0, 2], [4, 6]]


def test_batches_are_copies_of_the_data_as_it_stands():
    array, tensor = Y.copy(), nb.tensor(Y)
    batches = iter(DataLoader((array, tensor), 5))
    first = next(batches)
    array += 100
    tensor.data = Y + 100
    assert [part.tolist()[0] for part in (*first, *next(batches))] == [0, 0, 105, 105]
    assert not tensor._node.value.was_exposed


def test_collate_fn_gets_the_items():
    assert list(DataLoader((Y[:3], ["a", "b", "c"]), 2, collate_fn=list)) == [[(0, "a"), (1, "b")], [(2, "c")]]


def test_the_order_for_a_seed_never_changes():
    loader = DataLoader(Y, 10, shuffle=True, seed=0)
    assert epoch(loader) + epoch(loader) == [[3, 5, 7, 8, 0, 4, 6, 1, 9, 2], [4, 5, 9, 6, 0, 1, 2, 3, 8, 7]]


def test_every_order_is_as_likely():
    loader = DataLoader(Y[:3], 3, shuffle=True, seed=1)
    counts = collections.Counter(tuple(epoch(loader)[0]) for _ in range(300))
    assert set(counts) == set(itertools.permutations(range(3)))
    assert all(25 <= count <= 75 for count in counts.values())


def test_manual_seed_fixes_the_order_unless_the_loader_has_a_seed():
    def two_epochs(loader, seed):
        nb.manual_seed(seed)
        return epoch(loader), epoch(loader)

    loader = DataLoader(Y, 10, shuffle=True)
    first, second = two_epochs(loader, 0)
    assert first != second
    assert epoch(DataLoader(Y, 10, shuffle=True)) not in (first, second)
    assert two_epochs(loader, 0) == two_epochs(DataLoader(Y, 10, shuffle=True), 0) == (first, second)
    assert two_epochs(loader, 1)[0] != first
    assert two_epochs(DataLoader(Y, 10, True, seed=5), 0) == two_epochs(DataLoader(Y, 10, True, seed=5), 1)
    assert nb.get_rng_state().tolist() == [1, 0]


@pytest.mark.parametrize("options", [{"shuffle": True}, {"shuffle": True, "seed": 3, "drop_last": True}, {}], ids=str)
def test_resuming_from_any_point_gives_the_batches_that_would_have_come(options, tmp_path):
    def run(loader, first_epoch):
        """Each batch, and each end of an epoch, with what a checkpoint made there holds."""
        for number in range(first_epoch, 3):
            for batch in loader:
                yield batch.tolist(), (number, loader.state_dict())
            yield "end", (number + 1, loader.state_dict())

    whole = list(run(DataLoader(Y, 4, **options), 0))
    for done, (_, checkpoint) in enumerate(whole, start=1):
        nb.save(checkpoint, tmp_path / "loader")
        number, state = nb.load(tmp_path / "loader")
        nb.manual_seed(done)
        resumed = DataLoader(Y, 4, **options)
        resumed.load_state_dict(state)
        assert resumed.state_dict() == state
        assert list(run(resumed, number)) == whole[done:]


def test_a_break_starts_a_new_epoch_unless_the_state_is_loaded():
    reference, loader = (DataLoader(Y, 4, shuffle=True, seed=0) for _ in range(2))
    first, second = epoch(reference), epoch(reference)
    next(iter(loader))
    state = loader.state_dict()
    assert epoch(loader) == second
    loader.load_state_dict(state)
    assert (epoch(loader), epoch(loader)) == (first[1:], second)


def test_two_loops_at_once_do_not_disturb_each_other():
    loader = DataLoader(Y, 1, shuffle=True)
    left, right = zip(*((a.item(), b.item()) for a, b in zip(loader, loader, strict=True)), strict=True)
    assert sorted(left) == sorted(right) == Y.tolist()


def test_another_loaders_state_is_refused():
    loader = DataLoader(Y, 4)
    before = loader.state_dict()
    others = {"items=9": DataLoader(Y[:9]).state_dict(), "shuffle": DataLoader(Y, 4, True).state_dict(), "keys": {}}
    for message, state in others.items():
        with pytest.raises(ValueError, match=message):
            loader.load_state_dict(state)
    assert loader.state_dict() == before


@pytest.mark.parametrize(
    ("dataset", "error", "message"),
    [
        ((X, Y[:9]), ValueError, r"one length.*\[10, 9\]"),
        (iter(Y), TypeError, "needs a length"),
        (np.array(1), TypeError, "needs a length"),
        ("data.csv", TypeError, "not a str"),
        ([np.ones(2), np.ones(3)], ValueError, r"shapes \(2,\) and \(3,\).*collate_fn"),
        ([{"a": 1}, {"b": 1}], ValueError, "differ in their keys"),
        ([1, (1, 2)], TypeError, "cannot stack a tuple"),
        ([1, None], TypeError, "cannot stack a NoneType"),
        (np.array([1], "m8[s]"), TypeError, "timedelta64"),
    ],
)
def test_bad_data_sets(dataset, error, message):
    with pytest.raises(error, match=message):
        list(DataLoader(dataset, 2))


@pytest.mark.parametrize("size", [0, -1, 2.0, None, True])
def test_bad_batch_sizes(size):
    with pytest.raises(ValueError, match="batch_size"):
        DataLoader(Y, size)


def test_a_trace_cannot_freeze_a_batch():
    loader = DataLoader(Y, 2)
    batches = iter(loader)
    for function in (lambda: next(iter(loader)), lambda: next(batches)):
        with pytest.raises(RuntimeError, match="inside a traced function"):
            nb.jit(function)()
    assert next(batches).tolist() == [0, 1]


def test_an_error_in_the_data_set_does_not_end_the_epoch():
    errors = [StopIteration]

    def fails_once(items):
        if errors:
            raise errors.pop()
        return items

    batches = iter(DataLoader(range(2), collate_fn=fails_once))
    with pytest.raises(RuntimeError, match="StopIteration"):
        next(batches)
    assert list(batches) == [[0], [1]]
