"""The built-in model's Whisper encoder and decoder against those of transformers."""

import numpy as np
import torch
from transformers import WhisperFeatureExtractor, WhisperModel

from sigmafuse.builtin.resolve import open_builtin_bundle
from sigmafuse.core.limits import Limits
from sigmafuse.modalities.audio.processor import split_into_tokens
from sigmafuse.modalities.decoding import decode_input
from sigmafuse.modalities.registry import MODALITIES
from sigmafuse.nn.registry import load_network


def test_encoder_and_decoder_match_transformers(speech):
    bundle = open_builtin_bundle()
    encoder = load_network(bundle.get_graph_path(bundle.metadata.modalities["audio"].graph))
    decoder = load_network(bundle.get_graph_path(bundle.metadata.speech_graph))
    name, revision = MODALITIES["audio"].default_encoder.split("@")
    whisper = WhisperModel.from_pretrained(name, revision=revision).requires_grad_(False)
    # transformers pads the start of the audio by reflection, whereas the graph pads with zeros.
    samples = np.pad(decode_input("audio", speech, Limits()).samples, (400, 0))
    mel = WhisperFeatureExtractor()(samples, sampling_rate=16_000, return_tensors="pt")
    tokens = torch.tensor([50258, 50259, 50359, 50363, 440])
    expected = whisper(mel.input_features, decoder_input_ids=tokens[None])

    window = torch.tensor(split_into_tokens(samples, 300))[None]
    encoder_states = encoder({"samples": window, "mask": torch.ones(1, 300, dtype=torch.bool)})[
        "last"
    ]
    torch.testing.assert_close(
        encoder_states, expected.encoder_last_hidden_state, atol=0.01, rtol=0
    )
    past = torch.zeros(1, 4, 384)
    for position, token in enumerate(tokens[:, None]):
        inputs = {
            "token": token,
            "place": torch.tensor([position]),
            "past": past,
            "heard": encoder_states[0],
        }
        output = decoder(inputs)
        past = torch.cat([past, output["memory"]])
        logits = whisper.decoder.embed_tokens.weight @ expected.last_hidden_state[0, position]
        torch.testing.assert_close(output["logits"], logits, atol=0.01, rtol=0)
