"""What the numbers in a caller's masks and labels mean."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from ..analysis.arrays import label_space
from ..errors import UserError, format_list, require_choice
from ..labels import LabelSpace

Encoding = Literal["indices", "values"]


def is_whole(tensor: Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex())


@dataclass(frozen=True)
class Classes:
    labels: LabelSpace
    encoding: Encoding | None
    """`indices` into `labels.names`, the dataset's own `values`, or None if the caller did not say."""

    @classmethod
    def of(
        cls, classes: Sequence[str] | LabelSpace, ignore: int | Sequence[int] | None, encoding: Encoding | None
    ) -> "Classes":
        if encoding is not None:
            require_choice("encoding", encoding, ["indices", "values"])
        if isinstance(classes, LabelSpace):
            if ignore is not None:
                raise UserError(
                    'A LabelSpace states its ignored values itself. Leave out ignore; with encoding="indices", '
                    "labels.void is ignored."
                )
            return cls(classes, encoding)
        if not hasattr(classes, "__len__") and not isinstance(classes, int):
            raise UserError(f"classes is a {type(classes).__name__}. Give a list of names, or a dataset's `labels`.")
        if encoding is not None:
            raise UserError("With a list of names, a class's number is its position in it. Leave out encoding.")
        return cls(label_space(classes, ignore), "values")

    @property
    def values_are_indices(self) -> bool:
        return self.labels.values == tuple(range(len(self.labels))) and not self.labels.merged_values

    @property
    def _class_of_value(self) -> dict[int, int]:
        """A class may have several values."""
        return {value: index for value, index in self.labels.index_by_value.items() if index != self.labels.void}

    def as_indices(self) -> "Classes":
        """For what a dataset has loaded, which is always class indices."""
        return Classes(self.labels, "indices")

    def _index_of_number(self, what: str, allow_ignored: bool) -> dict[int, int]:
        labels = self.labels
        if self.encoding is None and not self.values_are_indices:
            raise UserError(
                f"{what} could hold class indices, 0 to {len(labels) - 1}, or the dataset's own values, "
                f'{format_list(self._class_of_value)}. Say which: encoding="indices" for what as_tensors gives, or '
                'encoding="values".'
            )
        table = self._class_of_value if self.encoding == "values" else {index: index for index in range(len(labels))}
        if allow_ignored and self.encoding != "values":
            table[labels.void] = labels.void
        if allow_ignored and self.encoding != "indices":
            table |= dict.fromkeys(labels.ignored, labels.void)
        return table

    def pixel_indices(self, mask: Tensor, what: str) -> Tensor:
        """A mask as class indices, on its device and in the type that a dataset gives them. Refuses other numbers."""
        void, index_of_number = self.labels.void, self._index_of_number(what, allow_ignored=True)
        # The table has one unknown entry at either end, for all numbers beyond it.
        low, high = min(index_of_number) - 1, max(index_of_number) + 1
        table = torch.full((high - low + 1,), void + 1, dtype=torch.uint8 if void < 255 else torch.int16, device="cpu")
        table[[number - low for number in index_of_number]] = table.new_tensor(list(index_of_number.values()))
        positions = mask.long().clamp(low, high).sub_(low)
        indices = table.to(mask.device).index_select(0, positions.flatten()).view(mask.shape)
        if indices.max() > void:
            unknown = mask.long()[indices > void].unique().tolist()
            ignored = [number for number, index in index_of_number.items() if index == void]
            raise UserError(
                f"{what} holds {format_list(unknown)}, but {self._known_numbers()}, and "
                f"{format_list(ignored) or 'nothing'} is ignored. {self._pixel_remedy(unknown)}"
            )
        return indices

    def object_indices(self, numbers: Tensor, what: str) -> Tensor:
        """The labels of some objects as class indices. Refuses other numbers."""
        index_of_number, listed = self._index_of_number(what, allow_ignored=False), numbers.long().tolist()
        if unknown := sorted(set(listed) - index_of_number.keys()):
            raise UserError(
                f"{what} holds the labels {format_list(unknown)}, but {self._known_numbers()}. There is no background "
                "class: subtract 1 from the labels of a torchvision model. For a dataset's category ids, give its "
                '`labels` with encoding="values".'
            )
        return numbers.new_tensor([index_of_number[number] for number in listed], dtype=torch.int64)

    def _known_numbers(self) -> str:
        if self.encoding == "values" and not self.values_are_indices:
            return f"the classes are {format_list(self._class_of_value, 10)}"
        return f"the classes are 0 to {len(self.labels) - 1}"

    def _pixel_remedy(self, unknown: Sequence[int]) -> str:
        if self.encoding == "values" and self.labels.void in unknown:
            return (
                f"as_tensors marks ignored and padded pixels with labels.void, here {self.labels.void}: for its "
                'masks, use SemanticMetrics(data.labels, encoding="indices"). For masks of your own, give a list of '
                f"names and ignore={self.labels.void}."
            )
        if self.encoding == "indices":
            return 'Give the dataset\'s `labels` as the classes, and for its own mask values, encoding="values".'
        return "Check the classes, and `ignore`."
