import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from edusieve.models.inference import hardware
from edusieve.models.inference.backends import attention, int8, passes
from edusieve.models.inference.backends.linear import ZERO, int8_linear, saturates
from edusieve.models.inference.preparation import round_matrix

pytestmark = pytest.mark.skipif(not hardware._has_int8(), reason="no x86 CPU with AVX2")


def uneven(rows, width):
    """Like a layer's inputs: correlated, off centre, and with a few huge channels."""
    torch.manual_seed(0)
    inputs = torch.randn(rows, 8) @ torch.randn(8, width) + torch.randn(rows, width)
    return inputs * torch.randn(width).mul(1.5).exp() + 30 * torch.randn(width)


def quantized(rows, centre, gains, gelu=False):
    ones, zeros = np.ones(len(rows), "float32"), np.zeros(rows.shape[1], "float32")
    edges = np.array([0, len(rows) - 1])
    found = passes.quantize(
        passes.Rows(rows.numpy(), ones, zeros, gelu, edges), centre.numpy(), gains.numpy()
    )
    return map(torch.from_numpy, found)


@pytest.mark.parametrize("width", [4, 36, 768])
def test_the_rotation_keeps_angles(width):
    rotation = passes.rotate(np.eye(width, dtype="float32"))
    np.testing.assert_allclose(rotation @ rotation.T, np.eye(width), atol=1e-6)
    assert width % 64 or abs(rotation).max() == 1 / 8


def test_each_token_is_rounded_to_its_nearest_step_and_the_edges_stay_exact():
    torch.manual_seed(0)
    rows = torch.randn(5, 128) * torch.tensor([3, 1e-2, 0, 1e4, 20])[:, None]
    whole, steps, edges = quantized(rows, torch.zeros(128), torch.full([128], 3.0), gelu=True)
    exact = torch.from_numpy(passes.rotate(3 * F.gelu(rows).numpy()))
    assert ((whole.float() - ZERO) - exact / steps[:, None]).abs().max() < 0.51
    assert (whole.float() - ZERO).abs().amax(1).tolist() == [127, 127, 0, 127, 127]
    torch.testing.assert_close(edges, F.gelu(rows[[0, -1]]), atol=1e-5, rtol=1e-6)


def test_nan_is_not_rounded_away():
    rows = torch.ones(3, 64)
    rows[1, 5] = torch.nan
    _, steps, _ = quantized(rows, torch.zeros(64), torch.ones(64))
    assert steps.isnan().tolist() == [False, True, False]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_heads_are_finished_and_laid_out(dtype):
    torch.manual_seed(0)
    values, steps, bias = torch.randn(5, 60), torch.rand(5), torch.randn(60)
    heads = torch.empty(3, 5, 20, dtype=dtype)
    passes.split_heads(values.numpy(), steps.numpy(), bias.numpy(), int8._bits(heads))
    exact = (values * steps[:, None] + bias).view(5, 3, 20).transpose(0, 1)
    torch.testing.assert_close(heads.float(), exact, atol=1e-6, rtol=torch.finfo(dtype).eps / 2)


@pytest.mark.parametrize(("dtype", "error"), [(torch.bfloat16, 0.005), (torch.float32, 1e-4)])
@pytest.mark.parametrize("offset", [0, 70, 126, 300, -70, -140, -300])
def test_the_fused_exponential_neither_overflows_nor_vanishes(dtype, error, offset):
    torch.manual_seed(0)
    qkv = torch.randn(3, 2, 40, 16).mul(0.5).to(dtype)
    query, key, value = qkv
    query[1, 7], query[1, 7, 0], key[..., 0] = 0, offset, 1
    exact = (query.double() @ key.double().mT * math.log(2)).softmax(-1) @ value.double()
    context = torch.empty(value.shape)
    attention.by_multiplies(qkv, context, exp2=int8._exp2)
    torch.testing.assert_close(context, exact.float(), atol=error, rtol=0)


def test_a_product_of_uneven_inputs_is_close():
    inputs, weight = uneven(1024, 256), torch.randn(48, 256)
    inputs[:, 3], weight[:, 9], weight[5] = 0, 0, 0
    rounded = round_matrix(weight, [inputs[:512]], saturates())
    whole, steps, _ = quantized(inputs[512:], rounded.centre, rounded.gains)
    found = int8_linear(rounded.weight, rounded.steps)(whole) * steps[:, None]
    exact = (inputs[512:] - rounded.centre) @ weight.T
    assert (found - exact).norm() < 0.006 * exact.norm()


def no_input_saturates_paired_weights():
    inputs, weight = uneven(512, 256), torch.randn(48, 256)
    assert saturates()
    for paired in (True, False):
        matrix = round_matrix(weight, [inputs], paired).weight
        worst = torch.cat([matrix > 0, matrix < 0, torch.ones_like(matrix)]).to(torch.uint8) * 255
        exact = (worst.float() - ZERO) @ matrix.float().T
        assert torch.equal(int8_linear(matrix, torch.ones(48))(worst), exact) == paired


def test_without_vnni_no_input_saturates_paired_weights():
    script = f"from {__name__} import *; no_input_saturates_paired_weights()"
    capped = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    root = Path(__file__).parents[4]
    subprocess.run([sys.executable, "-c", script], env=capped, cwd=root, check=True)
