import os
from pathlib import Path

import pytest
from hypothesis import settings
from live import own_domain

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", WANDB_MODE="disabled")


@pytest.fixture(scope="session")
def data():
    """The folder of public recordings, which is not part of the project."""
    folder = Path(os.environ.get("CONTRACT_GATEWAY_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("set CONTRACT_GATEWAY_DATA to the folder of public recordings")
    return folder


@pytest.fixture
def domain(monkeypatch, tmp_path):
    """A ROS domain, and so a link and a latch, for this test alone."""
    with own_domain(monkeypatch, tmp_path) as number:
        yield number


@pytest.fixture(scope="session")
def starter():
    """A folder with the simulator's `demonstrations` and its `pick.gate`. Read it, never write to it."""
    pytest.importorskip("mujoco")
    from contract_gateway.sim.starter import cached_starter

    return cached_starter()


@pytest.fixture(scope="session")
def toy_gate(tmp_path_factory):
    """A gate for the task in toy.py, with its dataset in `data` beside it."""
    from toy import write_dataset

    from contract_gateway.fitting import fit_gate

    folder = tmp_path_factory.mktemp("toy")
    return fit_gate([write_dataset(folder / "data")], folder / "toy.gate", units="degrees").path
