"""Checkpoints, batches and schedules, against PyTorch's."""

import numpy as np
import pytest
from helpers import assert_same
from schedules import SCHEDULES, SINGLE, follow

import nabla_lite as nb

torch = pytest.importorskip("torch")
safetensors_torch = pytest.importorskip("safetensors.torch")


def test_files_go_both_ways(tmp_path):
    path = tmp_path / "model.safetensors"
    dtypes = [torch.bfloat16, torch.float16, torch.float32, torch.float64, torch.int8, torch.int64, torch.bool]
    theirs = {str(dtype): (torch.randn(3, 5) * 9).to(dtype) for dtype in dtypes}
    theirs |= {"scalar": torch.tensor(2), "empty": torch.zeros(0, 2)}
    safetensors_torch.save_file(theirs, path, {"format": "pt"})
    nb.save(nb.load(path), path)
    theirs["torch.bfloat16"] = theirs["torch.bfloat16"].float()
    torch.testing.assert_close(safetensors_torch.load_file(path), theirs, rtol=0, atol=0)
    with safetensors_torch.safe_open(path, "pt") as file:
        assert file.metadata()["format"] == "pt"


@pytest.mark.parametrize("zipped", [True, False])
def test_a_file_from_torch_save_is_recognised(zipped, tmp_path):
    torch.save({"w": torch.ones(3)}, tmp_path / "model.pt", _use_new_zipfile_serialization=zipped)
    with pytest.raises(ValueError, match=r"model.pt: .*torch.save"):
        nb.load(tmp_path / "model.pt")


def test_batches_of_pytorchs_data_sets():
    x, y = torch.randn(7, 2), torch.arange(7)
    theirs = torch.utils.data.TensorDataset(x, y)
    for dataset in (theirs, (x, y)):
        for pair in zip(nb.data.DataLoader(dataset, 3), torch.utils.data.DataLoader(theirs, 3), strict=True):
            for got, expected in zip(*pair, strict=True):
                assert_same(got, expected.numpy())


def assert_same_rates(make, **extra):
    def rates(library):
        optimizer = library.optim.SGD([{"params": [library.zeros(1)], "lr": lr, **extra} for lr in (0.1, 0.5)])
        return follow(optimizer, make(library.optim.lr_scheduler, optimizer), range(30))

    np.testing.assert_allclose(rates(nb), rates(torch), rtol=1e-14, atol=1e-17)


@pytest.mark.filterwarnings("ignore:Detected call of")  # the optimisers never step here
class TestSchedules:
    @pytest.mark.parametrize("name", SCHEDULES)
    def test_from_the_start(self, name):
        assert_same_rates(SCHEDULES[name])

    @pytest.mark.parametrize("name", SINGLE)
    @pytest.mark.parametrize("last_epoch", [0, 2])
    def test_from_last_epoch(self, name, last_epoch):
        assert_same_rates(lambda s, o: [SINGLE[name](s, o, last_epoch=last_epoch)], initial_lr=0.8)

    @pytest.mark.parametrize("name", ["SGD", "Adam"])
    def test_one_cycle_moves_the_momentum(self, name):
        def momenta(library):
            optimizer = getattr(library.optim, name)([library.zeros(1)])
            scheduler, (group,) = library.optim.lr_scheduler.OneCycleLR(optimizer, 1.0, 10), optimizer.param_groups
            return [(group.get("betas") or group["momentum"], scheduler.step())[0] for _ in range(10)]

        np.testing.assert_allclose(momenta(nb), momenta(torch), rtol=1e-14)
