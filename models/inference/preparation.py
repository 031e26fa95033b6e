"""Round a classifier's matrices to int8, and measure what that costs in accuracy.

Only pages that ship with edusieve are used, and each step runs on one core. So the result depends
on neither the input nor the number of cores.
"""

import json
from functools import partial
from importlib.resources import files
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from edusieve.models.inference.architectures import take_head
from edusieve.models.inference.backends import passes
from edusieve.models.inference.backends.int8 import Int8, Rounded
from edusieve.models.inference.backends.linear import Activation, Linear, saturates
from edusieve.models.inference.backends.packed import Packed
from edusieve.models.inference.compute import Loader
from edusieve.models.inference.hardware import Hardware, choose, single_core_threads
from edusieve.models.inference.sharing import Share, layers
from edusieve.models.inference.tokens import Pages, PageTokenizer

_CALIBRATION_PAGES = 36  # The rest are for the check.
_MOST_THREADS = 4  # Each takes a few hundred MB.
_DAMPING = 0.1  # as a share of the inputs' mean variance
_BLOCK = 64  # columns that are rounded together; even, so that no pair is split


def prepare(load: Loader, hardware: Hardware) -> dict[str, Tensor]:
    """The rounded matrices. `check` holds their mean error and the published bf16 recipe's."""
    model, tokenizer = load()
    published, fresh = load()[0], load()[0]
    for each in (model, published, fresh):
        each.eval().requires_grad_(False)
    calibration, check = _pages(tokenizer)
    with single_core_threads(min(hardware.streams, _MOST_THREADS)) as pool:
        recipe = pool.submit(_by_recipe, published, check)
        head = take_head(model)
        watched = _Watched(model.base_model)
        pool.submit(_outputs, head, watched, calibration).result()
        watched.recording = False
        exact = pool.submit(_outputs, head, watched, check)
        matrices = pool.map(
            partial(round_matrix, paired=saturates()), watched.weights, watched.inputs
        )
        del published, watched
        prepared = {
            f"{number}.{name}": tensor
            for number, matrix in enumerate(matrices)
            for name, tensor in matrix._asdict().items()
        }
        fresh.base_model.prepared = prepared
        ours = pool.submit(lambda: _outputs(head, Int8(fresh.base_model, hardware, Share()), check))
    errors = [(outputs.result() - exact.result()).abs().mean() for outputs in (ours, recipe)]
    return prepared | {"check": torch.stack(errors)}


def _pages(tokenizer: Any) -> tuple[Pages, Pages]:
    """For calibration, and others for the check. The first are joined to a crawl's length."""
    lines = (files("edusieve.run_configs") / "demo_pages.jsonl").read_text("utf-8").splitlines()
    texts = [json.loads(line)["text"] for line in lines]
    joined = ["\n".join(texts[i : i + 3]) for i in range(0, _CALIBRATION_PAGES, 3)]
    tokenize = PageTokenizer(tokenizer, tokenizer.model_max_length)
    return tokenize(joined), tokenize(texts[_CALIBRATION_PAGES:])


class _Watched(Packed):
    """The fp32 pass, which notes each matrix and its inputs. It takes one page at a time."""

    def __init__(self, model: Any) -> None:
        self.weights: list[Tensor] = []
        self.inputs: list[list[Tensor]] = []
        self.recording = True
        super().__init__(model, choose("cpu", "fp32"), Share())

    def _linear(self, weight: Tensor, bias: Tensor, activation: Activation = None) -> Linear:
        multiply = super()._linear(weight, bias, activation)
        inputs: list[Tensor] = []
        self.weights.append(weight)
        self.inputs.append(inputs)

        def record(rows: Tensor) -> Tensor:
            if self.recording:
                inputs.append(rows[1:-1].bfloat16())  # The first and last token are never rounded.
            return multiply(rows)

        return record


def _outputs(head: Any, body: Packed, pages: Pages) -> Tensor:
    return head(torch.cat([body([page]) for page in pages]))


def _by_recipe(model: Any, pages: Pages) -> Tensor:
    """Transformers in bf16. It is played by rounding fp32, since many CPUs are slow at bf16."""
    for weight in model.parameters():
        weight.data = weight.data.bfloat16().float()
    parts = [one for one in model.modules() if isinstance(one, nn.Linear | nn.LayerNorm)]
    for part in parts:
        part.register_forward_pre_hook(lambda _, inputs: inputs[0].bfloat16().float())
    for part in (*parts, *layers(model.base_model)):
        part.register_forward_hook(lambda _, __, output: output.bfloat16().float())
    return torch.cat([model(torch.tensor([page]), return_dict=True).logits for page in pages])


def round_matrix(weight: Tensor, samples: list[Tensor], paired: bool) -> Rounded:
    """Round to int8 such that the matrix's products with the sample inputs change the least.

    With `paired`, no two neighbours add up to more than 128, so that no sum can saturate.
    """
    inputs = torch.cat(samples).float()
    centre = inputs.mean(0)
    inputs -= centre
    # As in SmoothQuant, inputs and weights share each channel's range evenly.
    gains = (_sizes(weight) / _sizes(inputs)).sqrt()
    weight = _rotate(weight / gains)
    inputs = _rotate(inputs * gains)
    largest = weight.abs().amax(1)
    if paired:
        largest = largest.maximum((weight[:, ::2] + weight[:, 1::2]).abs().amax(1))
    steps = largest.clamp(min=1e-20) / 127
    return Rounded(_gptq(weight / steps[:, None], inputs, paired), steps, centre, gains)


def _sizes(matrix: Tensor) -> Tensor:
    """Of each column. One that happens to be idle in the sample is not taken for dead."""
    squares = matrix.square().mean(0)
    return (squares + 0.1 * squares.median() + 1e-20).sqrt()


def _rotate(rows: Tensor) -> Tensor:
    return torch.from_numpy(passes.rotate(rows.contiguous().numpy()))


def _gptq(weight: Tensor, inputs: Tensor, paired: bool) -> Tensor:
    """Round column by column, each making up for the errors of those before it."""
    covariance = inputs.T @ inputs
    covariance.diagonal().add_(_DAMPING * covariance.diagonal().mean() + 1e-20)
    # This one does not raise, so that a model which gives NaN fails the check instead.
    factor = torch.linalg.cholesky_ex(covariance.flip(0, 1)).L.flip(0, 1)
    shares = (factor / factor.diagonal()).T.contiguous()
    errors = weight.T.contiguous()  # The columns, each replaced by its error once it is rounded.
    rounded = np.zeros(errors.shape, np.int8)
    for start in range(0, len(errors), _BLOCK):
        block = slice(start, start + _BLOCK)
        wanted = (errors[block] + shares[block, :start] @ errors[:start]).numpy()
        for i, column in enumerate(wanted, start):
            column = np.rint(column + (shares[i, start:i] @ errors[start:i]).numpy())
            if paired and i % 2:
                other = rounded[i - 1].astype(np.float32)
                column = column.clip(-128 - other, 128 - other)
            rounded[i] = column.clip(-127, 127)
            errors[i] -= torch.from_numpy(rounded[i])
    return torch.from_numpy(rounded).T.contiguous()
