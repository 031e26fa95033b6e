"""Count the bytes that a GPU moves outside the multiplies and attention. Needs no GPU.

The backends run on tensors that have shapes but no data. Each operation or kernel is charged for
reading its inputs and writing its outputs once.
"""

from collections import Counter, defaultdict
from typing import Any
from unittest import mock

import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from edusieve.models.inference.backends import attention, kernels
from edusieve.models.inference.backends.fused import Fused
from edusieve.models.inference.backends.packed import Packed
from edusieve.models.inference.hardware import Hardware
from edusieve.models.inference.sharing import Share

# One batch with FineWeb's mean length, in which more than half the pages reach the cut.
LENGTHS = [512] * 72 + list(range(30, 470, 8))
MULTIPLIES = ("mm", "addmm", "bmm", "_addmm_activation")
MOVE_NOTHING = ("empty_like", "new_empty", "_unsafe_view")


def size(*things: Any) -> int:
    return sum(leaf.nbytes for leaf in tree_leaves(things) if torch.is_tensor(leaf))


class Traffic(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.moved: Counter[str] = Counter()

    def __torch_dispatch__(self, operation: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operation(*args, **kwargs or {})
        name = operation.overloadpacket.__name__
        if name == "embedding":  # It reads only the rows that it returns.
            self.moved[name] += size(args[1], result, result)
        elif not (operation.is_view or name in MULTIPLIES + MOVE_NOTHING):
            self.moved[name] += size(args, result)
        return result

    def add_norm(self, hidden: torch.Tensor, *others: Any, **_: Any) -> None:
        self.moved["sum, norm and cast kernel"] += size(hidden, hidden, others)


def count(kind: type[Packed], precision: str) -> Counter[str]:
    """Bytes a token a layer, by operation, for the published classifier's shape."""
    with torch.device("meta"):
        model = transformers.BertModel(transformers.BertConfig()).requires_grad_(False)
    layers = model.config.num_hidden_layers
    with mock.patch.object(attention, "by_kernel", lambda *_: None):
        backend = kind(model, Hardware("meta", precision), Share())
    traffic = Traffic()
    with (
        mock.patch.object(kernels, "_add_norm", defaultdict(lambda: traffic.add_norm)),
        mock.patch.object(kernels, "_attend", mock.MagicMock()),
        traffic,
    ):
        backend([[0] * length for length in LENGTHS])
    return Counter({name: n // (sum(LENGTHS) * layers) for name, n in traffic.moved.items()})


def main() -> None:
    print(f"{len(LENGTHS)} pages of {sum(LENGTHS) / len(LENGTHS):.0f} tokens on average\n")
    print("| path | kB a token a layer | of which |\n| --- | ---: | --- |")
    for kind, precision in [(Packed, "bf16"), (Fused, "fp16"), (Fused, "bf16")]:
        moved = count(kind, precision)
        parts = ", ".join(f"{name} {n / 1000:.1f}" for name, n in moved.most_common() if n > 99)
        print(f"| {kind.name}, {precision} | {moved.total() / 1000:.1f} | {parts} |")


if __name__ == "__main__":
    main()
