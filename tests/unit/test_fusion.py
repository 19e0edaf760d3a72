"""The trained fusion network's invariants, with random weights and up to four modalities."""

from typing import get_args

import numpy as np
import pytest
import torch

from sigmafuse.backends.selection import open_backend
from sigmafuse.bundle.method import Method, Prompts, Uncertainty
from sigmafuse.core.features import Features, build_fusion_inputs
from sigmafuse.core.subsets import enumerate_subsets
from sigmafuse.export.graph_export import export_content_addressed
from sigmafuse.nn.fusion import Fusion
from sigmafuse.nn.prompts import LayerPrompts
from sigmafuse.nn.tokens import TokenHead

# These cover every value of both options, and the default combination.
METHOD_PAIRS = [
    *zip(get_args(Prompts), get_args(Uncertainty), strict=True),
    (Method().prompts, Method().uncertainty),
]


def create_random_fusion(widths, label_count=3, landmark_count=5, **method):
    torch.manual_seed(0)
    fusion = Fusion(
        {
            "sections": {name: [width, 3] for name, width in widths.items()},
            "landmarks": landmark_count,
            "grids": dict.fromkeys(widths, 0),
            "labels": label_count,
            "buckets": 4 + landmark_count,
            "method": method,
        }
    )
    for name, tensor in fusion.state_dict().items():
        if tensor.is_floating_point() and not name.startswith(("attention.", "ridge.gammas")):
            tensor.normal_(std=0.3)
    return fusion.eval().requires_grad_(False)


def create_random_sample(widths, rng, max_token_count=12):
    sample = {}
    for name, width in widths.items():
        tokens, states = rng.normal(
            size=(2, rng.integers(max_token_count // 2, max_token_count), width)
        )
        sample[name] = Features(
            tokens, rng.normal(size=width + 3), states, token_ids=rng.integers(50, size=len(tokens))
        )
    return sample


def build_input_tensors(samples, widths):
    placeholders = {
        name: Features(
            np.zeros((1, width)),
            np.zeros(width + 3),
            np.zeros((1, width)),
            token_ids=np.zeros(1, int) if name == "text" else None,
        )
        for name, width in widths.items()
    }
    return {
        name: torch.tensor(array)
        for name, array in build_fusion_inputs(samples, placeholders).items()
    }


@pytest.mark.parametrize("modality_count", [1, 2, 3, 4])
@pytest.mark.parametrize(("prompts", "uncertainty"), METHOD_PAIRS)
def test_subset_output_is_invariant_to_other_modalities_and_batch(
    modality_count, prompts, uncertainty
):
    widths = dict(zip(["a", "text", "c", "d"][:modality_count], (6, 7, 8, 9), strict=False))
    fusion = create_random_fusion(widths, prompts=prompts, uncertainty=uncertainty)
    rng = np.random.default_rng(0)
    sample = create_random_sample(widths, rng)
    batch_outputs = fusion(
        build_input_tensors([sample, create_random_sample(widths, rng), {"a": sample["a"]}], widths)
    )
    assert batch_outputs["logits"].isfinite().all()
    assert len(batch_outputs["logits"][0].unique(dim=0)) == 2**modality_count - 1
    for subset_index, members in enumerate(enumerate_subsets(list(widths)).values()):
        subset_outputs = fusion(
            build_input_tensors([{name: sample[name] for name in members}], widths)
        )
        for output in ("logits", "sigma"):
            torch.testing.assert_close(
                subset_outputs[output][0, subset_index], batch_outputs[output][0, subset_index]
            )
        for name in members:
            token_sigma = subset_outputs[f"{name}_sigma"][0]
            torch.testing.assert_close(
                token_sigma, batch_outputs[f"{name}_sigma"][0, : len(token_sigma)]
            )


def test_long_input_is_invariant_to_longer_one_in_its_batch():
    widths = {"a": 6, "b": 7}
    fusion, rng = create_random_fusion(widths), np.random.default_rng(0)
    samples = [create_random_sample(widths, rng, count) for count in (12, 1000, 2400)]
    batch_logits = fusion(build_input_tensors(samples, widths))["logits"]
    for sample, logits in zip(samples, batch_logits, strict=True):
        torch.testing.assert_close(
            fusion(build_input_tensors([sample], widths))["logits"][0], logits
        )


def test_relevance_changes_token_sigmas_but_not_their_mean():
    widths = {"a": 6}
    fusion = create_random_fusion(widths)
    inputs = build_input_tensors([create_random_sample(widths, np.random.default_rng(0))], widths)
    degradation, sigma = (
        fusion.compute_tokens(inputs)["a"].log_sigma.exp(),
        fusion(inputs)["a_sigma"],
    )
    assert (sigma - degradation).abs().max() > 0.01
    torch.testing.assert_close(sigma.mean(), degradation.mean())


def test_large_sigma_removes_modality_from_joint_logits():
    widths = {"a": 6, "b": 7}
    fusion, rng = create_random_fusion(widths), np.random.default_rng(0)
    sample = create_random_sample(widths, rng)
    inputs = build_input_tensors([sample, sample | create_random_sample({"b": 7}, rng)], widths)
    tokens, states = (
        fusion.compute_tokens(inputs),
        {name: inputs[f"{name}_states"] for name in widths},
    )

    def measure_effects_of_b(added_log_sigma):
        uncertain_tokens = tokens["b"]._replace(
            log_sigma=tokens["b"].log_sigma + added_log_sigma,
            modality_log_sigma=tokens["b"].modality_log_sigma + added_log_sigma,
        )
        arguments = tokens | {"b": uncertain_tokens}, states
        all_logits = (
            fusion.attention(*arguments).logits,
            fusion.compute_outputs(*arguments)["logits"],
        )
        return [(logits[0, -1] - logits[1, -1]).abs().max() for logits in all_logits]

    assert min(measure_effects_of_b(0)) > 0.01
    assert max(measure_effects_of_b(12)) < 1e-5


@pytest.mark.parametrize(
    ("kind", "sample_dependent_count", "pattern_dependent_count"),
    [("map", 0, 16), ("agnostic", 0, 0), ("scp", 12, 0)],
)
def test_prompt_dependence_on_sample_and_missing_pattern(
    kind, sample_dependent_count, pattern_dependent_count
):
    torch.manual_seed(0)
    states = torch.randn(2, 1, 8).expand(2, 3, 8)
    prompts = LayerPrompts(kind, is_first_layer=False, subset_count=3, width=8)(states)
    assert prompts.shape == (2, 3, 16, 8)
    difference_masks = [
        (prompts[0, 0] - other).abs().amax(1) > 1e-5 for other in (prompts[1, 0], prompts[0, 1])
    ]
    assert [int(mask.sum()) for mask in difference_masks] == [
        sample_dependent_count,
        pattern_dependent_count,
    ]


@pytest.mark.parametrize("uncertainty", ["comm", "probcomm"])
def test_contrastive_method_logits_ignore_sigma(uncertainty):
    widths = {"a": 6, "b": 7}
    fusion = create_random_fusion(widths, uncertainty=uncertainty)
    inputs = build_input_tensors([create_random_sample(widths, np.random.default_rng(0))], widths)
    original_outputs = fusion(inputs)
    for layer in (
        fusion.get_token_head("a").token_sigma,
        fusion.get_token_head("a").modality_sigma,
    ):
        layer.weight.neg_()
    assert not torch.equal(fusion(inputs)["sigma"], original_outputs["sigma"])
    assert torch.equal(fusion(inputs)["logits"], original_outputs["logits"])


@pytest.mark.parametrize("backend", ["onnx", "torch"])
def test_exported_graph_matches_eager_network(backend, exported_fusion):
    fusion, directory = exported_fusion
    rng = np.random.default_rng(1)
    samples = [
        create_random_sample(fusion.encoder_widths, rng, count) for count in (2, 12, 12, 1000)
    ]
    inputs = build_input_tensors(samples, fusion.encoder_widths)
    graph = open_backend(backend, "cpu").load_fusion(directory)
    actual = graph({name: tensor.numpy() for name, tensor in inputs.items()})
    for name, expected in fusion(inputs).items():
        np.testing.assert_allclose(actual[name], expected, atol=1e-4)


@pytest.fixture(scope="module")
def exported_fusion(tmp_path_factory):
    fusion = create_random_fusion({"a": 6, "text": 7}, prompts="scp")
    return fusion, export_content_addressed(fusion, tmp_path_factory.mktemp("graphs"))


def test_other_sizes_reuse_traced_graph(exported_fusion, tmp_path, caplog):
    fusion = create_random_fusion(
        {"a": 6, "text": 7}, label_count=2, landmark_count=1, prompts="scp"
    )
    with caplog.at_level("INFO", "sigmafuse"):
        directory = export_content_addressed(fusion, tmp_path)
    assert "Tracing" not in caplog.text
    assert sorted(path.name for path in directory.iterdir()) == [
        "config.json",
        "graph.onnx",
        "weights.safetensors",
    ]
    widths = fusion.encoder_widths
    inputs = build_input_tensors([create_random_sample(widths, np.random.default_rng(0))], widths)
    graph = open_backend("onnx", "cpu").load_fusion(directory)
    actual = graph({name: tensor.numpy() for name, tensor in inputs.items()})
    np.testing.assert_allclose(actual["logits"], fusion(inputs)["logits"], atol=1e-4)


def test_patch_neighborhood_stays_within_frame_bounds():
    means = torch.eye(32)[None]
    mask = torch.ones(1, 32, dtype=torch.bool)
    context = TokenHead(32, grid_size=4).append_context(means, mask)[0, :, 32:]
    assert context[5].nonzero()[:, 0].tolist() == [0, 1, 2, 4, 5, 6, 8, 9, 10]
    assert context[15].nonzero()[:, 0].tolist() == [10, 11, 14, 15]
    assert context[20].nonzero()[:, 0].tolist() == [16, 17, 20, 21, 24, 25]
