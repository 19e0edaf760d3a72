"""Rebuilds any saved network from its graph directory."""

from pathlib import Path

from safetensors.torch import load_file
from transformers.initialization import no_init_weights

from sigmafuse.bundle.graph_files import WEIGHTS_FILE, read_graph_config
from sigmafuse.nn.base import Encoder, Network
from sigmafuse.nn.encoders.audio import AudioEncoder
from sigmafuse.nn.encoders.image import ImageEncoder
from sigmafuse.nn.encoders.label import LabelEncoder
from sigmafuse.nn.encoders.speech_decoder import SpeechDecoder
from sigmafuse.nn.encoders.text import TextEncoder
from sigmafuse.nn.format3.fusion import Format3Fusion
from sigmafuse.nn.fusion import Fusion
from sigmafuse.nn.zero_shot import ZeroShotFusion

ENCODER_CLASSES: dict[str, type[Encoder]] = {
    "image": ImageEncoder,
    "text": TextEncoder,
    "audio": AudioEncoder,
    "video": ImageEncoder,
}
_OTHER_CLASSES: list[type[Network]] = [
    Fusion,
    Format3Fusion,
    ZeroShotFusion,
    LabelEncoder,
    SpeechDecoder,
]
_NETWORK_CLASSES = {
    network_class.kind: network_class
    for network_class in [*_OTHER_CLASSES, *ENCODER_CLASSES.values()]
}


def load_network(directory: Path) -> Network:
    """Rebuild the network of a graph directory from its config and weights."""
    config = read_graph_config(directory)
    with no_init_weights():
        network = _NETWORK_CLASSES[config["kind"]](config)
    network.load_state_dict(load_file(directory / WEIGHTS_FILE))
    return network.eval().requires_grad_(False)
