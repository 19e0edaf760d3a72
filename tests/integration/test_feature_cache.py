"""The on-disk cache of encoder features."""

from contextlib import closing

import numpy as np
from diskcache import Cache
from safetensors.numpy import save

from sigmafuse.backends.selection import open_backend
from sigmafuse.training.encoders import create_preprocessor, export_encoders, load_encoders
from sigmafuse.training.feature_cache import FeatureCache
from sigmafuse.training.feature_store import FeatureStore


def test_cache_evicts_old_entries_above_size_limit(small_encoder_paths, tmp_path, monkeypatch):
    encoders = load_encoders(export_encoders({"text": small_encoder_paths["text"]}), open_backend())
    monkeypatch.setenv("SIGMASERVE_CACHE_DIR", str(tmp_path))
    with closing(encoders["text"]), closing(FeatureStore(max_size_gb=0.001)) as store:
        cache = FeatureCache(store, create_preprocessor(encoders), encoders)
        for length in range(1, 250):  # 4 MB in total
            for word in ("hot ", "wet "):
                cache.encode_contents("text", [word * length])
        cache.encode_contents("text", ["wet " * 249])
        assert store.write_count == 498
        cache.encode_contents("text", ["hot "])
        assert store.write_count == 499
    assert sum(file.stat().st_size for file in tmp_path.rglob("*") if file.is_file()) < 1.2e6


def test_entry_without_warning_codes_is_a_cache_miss(tmp_path, monkeypatch):
    """Release 0.1.0 stored no warning codes, so its entries cannot report a partial reading."""
    monkeypatch.setenv("SIGMASERVE_CACHE_DIR", str(tmp_path))
    with Cache(tmp_path / "features") as released_cache:
        released_cache["key"] = save({"tokens": np.ones((2, 4), np.float16), "pooled": np.ones(4)})
    with closing(FeatureStore(max_size_gb=1)) as store:
        assert store.read(["key"]) == {}
