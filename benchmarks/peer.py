"""The peer server: the default image and text encoders behind LitServe, with batching enabled."""

import base64

import litserve
import torch
import typer

from benchmarks.peer_model import PeerClassifier, PeerInput
from sigmafuse.modalities.registry import MODALITIES


class PeerApi(litserve.LitAPI):
    def __init__(self, image_encoder: str, text_encoder: str, max_batch_size: int) -> None:
        super().__init__(max_batch_size=max_batch_size, batch_timeout=0.005)
        self._sources = image_encoder, text_encoder

    def setup(self, device: str) -> None:
        if device.startswith("cuda"):
            # cuDNN plans its attention again for each new shape, which takes hundreds of ms.
            torch.backends.cuda.enable_cudnn_sdp(False)
            torch.set_num_threads(1)  # the workers share the cores
        self.classifier = PeerClassifier(*self._sources, device)

    def decode_request(self, request: dict) -> PeerInput:
        return self.classifier.preprocess(base64.b64decode(request["image"]), request["text"])

    def batch(self, inputs: list[PeerInput]) -> list[PeerInput]:
        return inputs

    def predict(self, batch: list[PeerInput]) -> list[list[float]]:
        return self.classifier.predict(batch)

    def encode_response(self, output: list[float]) -> dict:
        return {"probabilities": output}


def main(
    port: int = 8000,
    batch: int = 8,
    workers: int = 1,
    api_servers: int = 1,
    image_encoder: str = MODALITIES["image"].default_encoder,
    text_encoder: str = MODALITIES["text"].default_encoder,
) -> None:
    """Serve the peer on loopback. --batch is the maximum batch size."""
    api = PeerApi(image_encoder, text_encoder, batch)
    server = litserve.LitServer(api, accelerator="auto", workers_per_device=workers, timeout=300)
    server.run(
        host="127.0.0.1",
        port=port,
        num_api_servers=api_servers,
        generate_client_file=False,
        log_level="warning",
    )


if __name__ == "__main__":
    typer.run(main)
