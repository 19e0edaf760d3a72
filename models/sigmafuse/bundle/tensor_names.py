"""The stored names of tensors, where they differ from the names in the code.

Existing bundles and the built-in weights contain the stored names, so those must never change.
"""

DROP_PROBABILITY_OUTPUT = "ruin"  # an output of every fusion graph
DECODER_POSITION_INPUT = "place"  # an input of the speech decoder graph
DECODER_ENCODER_STATES_INPUT = "heard"  # an input of the speech decoder graph

# A weight's key is the dotted path of its `nn.Module` attributes. After renaming such an attribute,
# add it here with its stored name. An entry applies to every module that has the attribute.
_STORED_ATTRIBUTE_NAMES = {
    "adapters": "ports",
    "center": "centre",
    "dft_kernels": "waves",
    "gate_offset": "trust_offset",
    "log_gate_gain": "log_trust_gain",
    "log_inverse_temperature": "log_sharpness",
    "logit_bias": "base_rate",
    "mean_label_embedding": "typical_label",
    "mixture": "blend",
    "modality_embedding": "identity",
    "output_weights": "heads",
    "pca": "gist",
    "pooled_projection": "from_pooled",
    "qkv_projection": "project",
    "query_projection": "chunks",
    "ridge_heads": "anchors",
    "similarity_heads": "votes",
    "token_heads": "heads",
    "token_projection": "from_tokens",
    "whitening": "whiten",
}
_PRETRAINED_PREFIX = "model."  # transformers names the keys with this prefix


def get_stored_key(attribute_path: str) -> str:
    """Return the safetensors key of the weight at a network's dotted `attribute_path`."""
    if attribute_path.startswith(_PRETRAINED_PREFIX):
        return attribute_path
    return ".".join(_STORED_ATTRIBUTE_NAMES.get(name, name) for name in attribute_path.split("."))
