"""Merged partial sums equal softmax attention that is computed separately for each subset."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import scaled_dot_product_attention

from sigmafuse.nn.attention import (
    build_membership_matrix,
    compute_partial_sum,
    compute_probabilistic_bias,
    merge_partial_sums,
)

BATCH_SIZE, HEAD_COUNT, QUERY_COUNT, WIDTH = 3, 2, 4, 8
TOLERANCES = {torch.float32: 1e-5, torch.float16: 1e-3}
LENGTH_LISTS = st.lists(st.integers(1, 9), min_size=1, max_size=4)
SEEDS = st.integers(0, 2**31)


def create_padding_mask(length):
    return torch.arange(length) < torch.randint(1, length + 1, (BATCH_SIZE, 1))


def assert_equals_softmax_on_each_subset(scores, values, masks, tolerance):
    membership = build_membership_matrix("abcd"[: len(scores)])
    merged = merge_partial_sums(
        [compute_partial_sum(*arguments) for arguments in zip(scores, values, masks, strict=True)],
        membership,
    )
    assert len(membership) == 2 ** len(scores) - 1
    for subset, members in enumerate(membership):
        for row in range(BATCH_SIZE):
            # Padding and the other modalities are removed from the reference, not masked.
            member_indices = members.nonzero()[:, 0]
            subset_scores = torch.cat(
                [scores[index][row][..., masks[index][row]] for index in member_indices], -1
            )
            subset_values = torch.cat(
                [values[index][row][:, masks[index][row]] for index in member_indices], -2
            )
            expected = subset_scores.double().softmax(-1) @ subset_values.double()
            torch.testing.assert_close(
                merged[row, subset].double(), expected, atol=tolerance, rtol=0
            )


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("offset_scale", [0.0, 1e4])
@given(lengths=LENGTH_LISTS, seed=SEEDS)
def test_merged_sums_equal_softmax_attention(dtype, offset_scale, lengths, seed):
    torch.manual_seed(seed)
    masks = [create_padding_mask(length) for length in lengths]
    scores, values = [], []
    for length, mask in zip(lengths, masks, strict=True):
        # Modalities are offset by +1e4 or -1e4, so some subsets are far below the maximum score.
        offset = offset_scale * torch.randint(-1, 2, (BATCH_SIZE, HEAD_COUNT, QUERY_COUNT, 1))
        score = offset + 4 * torch.randn(BATCH_SIZE, HEAD_COUNT, QUERY_COUNT, length)
        scores.append(score.masked_fill(~mask[:, None, None], 6e4).to(dtype))
        values.append(torch.randn(BATCH_SIZE, HEAD_COUNT, length, WIDTH).to(dtype))
    assert_equals_softmax_on_each_subset(scores, values, masks, TOLERANCES[dtype])


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("modality_count", [1, 2, 3, 4])
def test_merged_sums_handle_extreme_scores_within_one_modality(dtype, modality_count):
    torch.manual_seed(0)
    shape = (modality_count, BATCH_SIZE, HEAD_COUNT, QUERY_COUNT, 6)
    scores = (1e4 * torch.randn(shape).sign()).to(dtype)
    values = torch.randn(modality_count, BATCH_SIZE, HEAD_COUNT, 6, WIDTH).to(dtype)
    masks = [create_padding_mask(6) for _ in range(modality_count)]
    assert_equals_softmax_on_each_subset(scores, values, masks, TOLERANCES[dtype])


def test_merged_sums_equal_scaled_dot_product_attention():
    torch.manual_seed(0)
    queries = torch.randn(BATCH_SIZE, HEAD_COUNT, QUERY_COUNT, WIDTH)
    keys, values = torch.randn(2, BATCH_SIZE, HEAD_COUNT, 12, WIDTH)
    scores = queries @ keys.mT / WIDTH**0.5
    mask = torch.ones(BATCH_SIZE, 12, dtype=torch.bool)
    partial_sums = [
        compute_partial_sum(scores[..., span], values[:, :, span], mask[:, span])
        for span in (slice(9), slice(9, 12))
    ]
    full_output = merge_partial_sums(partial_sums, build_membership_matrix("ab"))[:, -1]
    torch.testing.assert_close(full_output, scaled_dot_product_attention(queries, keys, values))


def test_absent_modality_contributes_zero_without_nan():
    torch.manual_seed(0)
    scores, values = (
        torch.randn(BATCH_SIZE, HEAD_COUNT, QUERY_COUNT, 5),
        torch.randn(BATCH_SIZE, HEAD_COUNT, 5, WIDTH),
    )
    full_mask = torch.ones(BATCH_SIZE, 5, dtype=torch.bool)
    partial_sums = [
        compute_partial_sum(scores - 1e4, values, full_mask),
        compute_partial_sum(scores, values, ~full_mask),
    ]
    present, absent, combined = merge_partial_sums(
        partial_sums, build_membership_matrix("ab")
    ).unbind(1)
    torch.testing.assert_close(combined, present)
    assert not absent.any()


@pytest.mark.parametrize(("second_sigma", "expected_second_weight"), [(1.0, 0.5), (2.0, 0.2)])
def test_modality_weight_depends_on_precision_not_token_count(second_sigma, expected_second_weight):
    partial_sums = []
    for length, sigma, value in ((196, 1.0, 0.0), (8, second_sigma, 1.0)):
        mask = torch.ones(1, length, dtype=torch.bool)
        bias = compute_probabilistic_bias(torch.full((1, length), sigma).log(), mask, torch.ones(1))
        partial_sums.append(compute_partial_sum(bias, torch.full((1, 1, length, 1), value), mask))
    assert merge_partial_sums(partial_sums, build_membership_matrix("ab"))[
        0, -1
    ].item() == pytest.approx(expected_second_weight)
