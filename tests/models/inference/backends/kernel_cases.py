"""The fused kernels' results, on a GPU or with TRITON_INTERPRET=1 on the CPU.

Triton reads that variable when it is imported, so `test_fused.py` runs this in a new process.
"""

import math
import os
import tempfile
import unittest
from functools import partial
from itertools import product
from unittest import mock

import numpy as np
import torch
import transformers
import triton
import triton.language as tl

from edusieve.models.classifiers.source import resolve
from edusieve.models.classifiers.transformer import load_classifier
from edusieve.models.inference.backends import kernels
from edusieve.models.inference.hardware import Hardware
from edusieve.models.inference.scorer import Scorer
from tests.support import bert_config, card_scores, tiny_classifier

DEVICE = "cpu" if os.environ.get("TRITON_INTERPRET") else "cuda"
# The interpreter cannot multiply in bf16.
HALVES = [torch.float16] if DEVICE == "cpu" else [torch.float16, torch.bfloat16]
FALLBACK = "packed" if DEVICE == "cpu" else "varlen"
PAGES = ["the cell", "buy cheap oil because the planet is free", "a river"]


@triton.jit
def attend_only_to_itself(
    qkv, context, bounds, WIDTH: tl.constexpr, SIZE: tl.constexpr, QUERIES: tl.constexpr, KEYS
):
    rows = tl.load(bounds + tl.program_id(2)) + tl.arange(0, QUERIES)[:, None]
    real = rows < tl.load(bounds + tl.program_id(2) + 1)
    columns = tl.program_id(1) * SIZE + tl.arange(0, SIZE)[None, :]
    value = tl.load(qkv + (3 * rows + 2) * WIDTH + columns, real)
    tl.store(context + rows * WIDTH + columns, value, real)


def setUpModule():
    ampere = torch.cuda.is_available() and torch.cuda.get_device_capability() >= (8, 0)
    if DEVICE == "cuda" and not ampere:
        raise unittest.SkipTest("no GPU from Ampere on")


class TestKernels(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)

    def test_attention_stays_within_each_page(self):
        lengths, heads = [300, 1, 129, 128, 63, 2, 64, 65], 2
        bounds = torch.tensor(np.cumsum([0, *lengths]), dtype=torch.int32, device=DEVICE)
        # The larger gain gives logits that overflow unless each row's largest is taken off.
        for dtype, (size, gain) in product(HALVES, [(16, 1), (32, 8), (64, 0.5), (128, 0.5)]):
            qkv = (gain * torch.randn(sum(lengths), 3 * heads * size)).to(DEVICE, dtype)
            found = kernels.attend(qkv, bounds, max(lengths), heads)
            for page, context in zip(qkv.split(lengths), found.split(lengths), strict=True):
                query, key, value = page.double().view(-1, 3, heads, size).permute(1, 2, 0, 3)
                exact = (query @ key.mT * math.log(2)).softmax(-1) @ value
                error = (context - exact.transpose(0, 1).flatten(1)).abs().max().item()
                self.assertLess(error, 4 * gain * torch.finfo(dtype).eps, (dtype, size, len(page)))

    def test_sum_norm_and_cast(self):
        for dtype, width, exact_branch in product(HALVES, [32, 384, 768], [False, True]):
            norm = torch.nn.LayerNorm(width, 1e-2, device=DEVICE).requires_grad_(False)
            norm.weight.normal_()
            norm.bias.normal_()
            hidden, branch = torch.randn(2, 5, width, device=DEVICE)
            hidden += 20
            branch = branch if exact_branch else branch.to(dtype)
            expected = norm(hidden + branch)
            rounded = kernels.add_norm(hidden, branch, norm, dtype)
            torch.testing.assert_close(hidden, expected, atol=1e-4, rtol=0)
            self.assertTrue(torch.equal(rounded, hidden.to(dtype)))


class TestTrial(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        folder = cls.enterClassContext(tempfile.TemporaryDirectory())
        tiny_classifier(folder, config=bert_config(max_position_embeddings=64))
        cls.load = staticmethod(partial(load_classifier, resolve(folder)))
        cls.expected = card_scores(folder, PAGES)

    def path_taken(self):
        # The interpreter takes milliseconds a token.
        with mock.patch("edusieve.models.inference.backends.fused._TRIAL_LENGTHS", (17, 3)):
            scorer = Scorer(self.load, Hardware(DEVICE, "fp16", streams=1, triton=True))
        np.testing.assert_allclose(scorer(PAGES), self.expected, atol=0.02)
        return scorer.setup.path

    def test_right_kernels_are_used(self):
        with self.assertNoLogs("edusieve", "WARNING"):
            self.assertEqual(self.path_taken(), "fused")

    def test_other_architectures_pass_the_trial(self):
        shape = {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 3}
        shape |= {"intermediate_size": 32, "initializer_range": 0.2, "num_labels": 1}
        shape |= {"vocab_size": bert_config().vocab_size, "pad_token_id": 0}
        local = {"local_attention": 8, "classifier_pooling": "mean"}
        for kind, options in [("roberta", {}), ("gte", {}), ("modernbert", local)]:
            folder = self.enterContext(tempfile.TemporaryDirectory())
            tiny_classifier(
                folder, config=transformers.AutoConfig.for_model(kind, **shape | options)
            )
            self.load = partial(load_classifier, resolve(folder))
            self.expected = card_scores(folder, PAGES)
            self.assertEqual(self.path_taken(), "fused", kind)

    def test_a_wrong_kernel_is_caught_and_the_scores_stay_right(self):
        with (
            mock.patch.object(kernels, "_attend", attend_only_to_itself),
            self.assertLogs("edusieve", "WARNING") as logs,
        ):
            self.assertEqual(self.path_taken(), FALLBACK)
        self.assertIn("disagree with fp32", logs.output[0])

    def test_a_kernel_that_gives_nan_is_caught(self):
        with (
            mock.patch.object(kernels, "attend", lambda qkv, *_: qkv.chunk(3, 1)[0] * math.nan),
            self.assertLogs("edusieve", "WARNING"),
        ):
            self.assertEqual(self.path_taken(), FALLBACK)
