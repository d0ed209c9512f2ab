"""What `metrics=cost` measured, as columns and sentences for a run, a comparison, a sweep and an export."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, cast

from ..errors import count, format_list
from ..render.table import Score, Table
from ..schema import MetricInfo, ModelCost, Results


@dataclass(frozen=True)
class CostColumn:
    key: str
    """In `cost` of results.json."""
    label: str
    unit: str
    per_unit: float
    """The stored value that makes one `unit`."""
    description: str
    depends_on_device: bool = False

    @property
    def heading(self) -> str:
        return f"{self.label} ({self.unit})"

    def stored(self, costs: Sequence[ModelCost | None]) -> float | None:
        """The mean over runs, such as a setting's seeds, of those that have it."""
        values = [value for cost in costs if cost and (value := cast(dict[str, Any], cost)[self.key]) is not None]
        if not values:
            return None
        return values[0] if len(set(values)) == 1 else fmean(values)

    def cell(self, costs: Sequence[ModelCost | None]) -> Score:
        """With three significant digits, or all before the point."""
        stored = self.stored(costs)
        value = None if stored is None else stored / self.per_unit
        exponent = int(f"{value or 1:.2e}".partition("e")[2])
        return Score(value, info=MetricInfo(self.label, self.unit, "lower", digits=max(2 - exponent, 0)))


COST_COLUMNS = (
    CostColumn("parameters", "params", "M", 1e6, "the number of parameters"),
    CostColumn("macs", "MACs", "G", 1e9, "multiply-accumulates per image"),
    CostColumn("latency_ms", "latency", "ms", 1, "latency per image", depends_on_device=True),
    CostColumn("peak_memory", "memory", "MB", 1e6, "peak memory", depends_on_device=True),
)


def cost_columns(costs: Sequence[ModelCost | None]) -> list[CostColumn]:
    """The columns that any of the runs has a value for."""
    return [column for column in COST_COLUMNS if column.stored(costs) is not None]


def device_phrase(cost: ModelCost) -> str:
    threads = f" with {count(cost['threads'], 'thread')}" if cost["accelerator"] == "cpu" else ""
    return f"{cost['device']}{threads}"


def _size_phrase(costs: Sequence[ModelCost]) -> str:
    sizes = {tuple(size) for cost in costs for size in cost["sizes"]}
    if len(sizes) == 1:
        return "per image of {} x {} pixels".format(*sizes.pop())
    return "per image, as means over images of several sizes"


def cost_note(costs_by_name: Sequence[tuple[str, ModelCost | None]]) -> str:
    """How the columns were measured, and what keeps them from being compared. Empty if no run has any."""
    measured = [(name, cost) for name, cost in costs_by_name if cost]
    if not measured:
        return ""
    costs = [cost for _, cost in measured]
    names_by_device: dict[str, list[str]] = {}
    for name, cost in measured:
        names_by_device.setdefault(device_phrase(cost), []).append(name)
    sentences = [f"MACs (multiply-accumulates) and latency are {_size_phrase(costs)}, under the run's protocol."]
    if len(names_by_device) == 1:
        sentences.append(f"Latency and peak memory are from {next(iter(names_by_device))}.")
    else:
        devices = [f"{format_list(dict.fromkeys(names), 3)} on {device}" for device, names in names_by_device.items()]
        sentences.append(f"Latency and peak memory are not comparable, as the devices differ: {'; '.join(devices)}.")
    if len({tuple(cost["images"]) for cost in costs}) > 1:
        sentences.append("The runs were measured on different images.")
    if partly := [name for name, cost in measured if cost["uncounted_operators"] and cost["macs"]]:
        sentences.append(f"The MACs of {format_list(dict.fromkeys(partly), 3)} are a lower bound.")
    if quicker := [name for name, cost in measured if "macs_as_run" in cost]:
        sentences.append(
            f"For {format_list(dict.fromkeys(quicker), 3)}, MACs are the published architecture's, and latency and "
            "memory are those of a faster, equivalent implementation."
        )
    return " ".join(sentences)


def run_cost_tables(results: Results) -> Iterator[Table]:
    """One run's cost, if it was measured."""
    cost = results.get("cost")
    if cost is None:
        return
    columns = cost_columns([cost])
    fastest, slowest = cost["latency_range_ms"]
    note = (
        f"{cost_note([('this model', cost)])} Measured on {count(len(cost['images']), 'image')}, after a warm-up; "
        f"single passes took {fastest:.1f} to {slowest:.1f} ms."
    )
    yield Table(
        [column.heading for column in columns], [[column.cell([cost]) for column in columns]], note=note, left=0
    )


def describe_costs(costs: Sequence[ModelCost | None]) -> dict[str, dict[str, float | str | None]]:
    """A setting's `cost` in comparison.json. Empty if none of its runs has one."""
    devices = dict.fromkeys(device_phrase(cost) for cost in costs if cost)
    if not devices:
        return {}
    return {"cost": {**{column.key: column.stored(costs) for column in COST_COLUMNS}, "device": "; ".join(devices)}}
