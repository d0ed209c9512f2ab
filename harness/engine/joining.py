"""How a job's ranks find each other."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from lightning.fabric.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from torch import distributed

from ..errors import UserError
from ..log import note, warn
from .cluster import by_srun, by_torchrun, host_name_fault, step_tasks

_QUIET_SECONDS = 30.0


class _SlurmStep(SLURMEnvironment):
    """Lightning reads the variables of the whole allocation, of which one srun may take a part."""

    def __init__(self) -> None:
        super().__init__(auto_requeue=False)
        if nodes := os.environ.get("SLURM_STEP_NODELIST"):
            os.environ.setdefault("MASTER_ADDR", self.resolve_root_node_address(nodes))
        # Steps of one allocation may run side by side.
        offset = int(os.environ.get("SLURM_JOB_ID", "0")) + 101 * int(os.environ["SLURM_STEP_ID"])
        os.environ.setdefault("MASTER_PORT", str(15000 + offset % 10000))

    def world_size(self) -> int:
        return step_tasks()

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        """Both were read from the step."""

    @staticmethod
    def _validate_srun_used() -> None:
        """`by_srun` has seen to it."""

    @staticmethod
    def _validate_srun_variables() -> None:
        """Lightning would refuse `srun -n 4`."""


def cluster_environment() -> ClusterEnvironment:
    if by_torchrun():
        return TorchElasticEnvironment()
    return _SlurmStep() if by_srun() else LightningEnvironment()


@contextmanager
def waiting_for_ranks(environment: ClusterEnvironment, ranks: int, nodes: int) -> Iterator[None]:
    """Tell the user of a long wait for the other ranks, and turn a failure to connect into a UserError."""
    meeting = f"the job's {ranks} processes to meet at {environment.main_address}:{environment.main_port}"
    advice = "Check that all of them have started, and that every node can reach that address."
    on_one_machine = nodes == 1 or environment.main_address in ("127.0.0.1", "::1", "localhost")
    if not on_one_machine and (fault := host_name_fault()):
        warn("host_name", fault)
    reminder = threading.Timer(_QUIET_SECONDS, note, [f"Still waiting for {meeting}. {advice}"])
    reminder.daemon = True
    reminder.start()
    try:
        yield
    except RuntimeError as error:
        is_network_error = isinstance(error, distributed.DistNetworkError | distributed.DistStoreError)
        if not is_network_error and "connectFullMesh" not in str(error):
            raise
        cause = str(error).strip().splitlines()[0]
        raise UserError(
            f"Waiting for {meeting} failed: {cause}\n{advice} MASTER_ADDR and MASTER_PORT choose another."
        ) from error
    finally:
        reminder.cancel()
