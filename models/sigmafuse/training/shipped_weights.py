"""The weights that ship with the package: the built-in model's, which include its sigma heads."""

from pathlib import Path

LEARNED_WEIGHTS = Path(__file__).with_name("learned.safetensors")
