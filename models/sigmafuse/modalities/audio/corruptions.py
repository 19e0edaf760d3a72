"""Audio corruptions. For a fixed seed, a higher severity extends the corruption of a lower one."""

from types import MappingProxyType

import numpy as np

from sigmafuse.core.arrays import Array
from sigmafuse.core.audio import SAMPLE_RATE, SAMPLES_PER_TOKEN
from sigmafuse.modalities.audio.decode import Waveform
from sigmafuse.modalities.audio.processor import split_into_tokens
from sigmafuse.modalities.base import Corruptor, choose_half

_MASK_SEGMENT_SECONDS = (0.05, 0.1, 0.2, 0.4)
_MIN_CUTOFF_HERTZ = 120.0
_SNR_DECIBELS = (20, -20)  # the signal-to-noise ratio at severities 0 and 1
_MAX_CLIPPING_DECIBELS = 48  # the clipping threshold at severity 1, below the peak


def add_noise(waveform: Waveform, severity: float, rng: np.random.Generator) -> Waveform:
    """Add noise of a random color, from white to brown."""
    length = len(waveform.samples)
    spectrum, frequencies = _compute_spectrum(rng.standard_normal(length, np.float32))
    noise = _invert_spectrum(spectrum / np.maximum(frequencies, 100) ** rng.uniform(), length)
    return _mix_at_severity(waveform, noise, severity)


def mask_segments(waveform: Waveform, severity: float, rng: np.random.Generator) -> Waveform:
    """Set a fraction `severity` of the samples to zero, in short segments."""
    segment_length = int(rng.choice(_MASK_SEGMENT_SECONDS) * SAMPLE_RATE)
    segment_count = -(-len(waveform.samples) // segment_length)
    is_kept = rng.permutation(segment_count) >= round(severity * segment_count)
    return Waveform(waveform.samples * is_kept.repeat(segment_length)[: len(waveform.samples)])


def apply_low_pass(waveform: Waveform, severity: float, rng: np.random.Generator) -> Waveform:
    """Apply a low-pass filter whose cutoff frequency falls as `severity` rises."""
    if not severity:
        return waveform
    cutoff = SAMPLE_RATE / 2 * (2 * _MIN_CUTOFF_HERTZ / SAMPLE_RATE) ** severity
    spectrum, frequencies = _compute_spectrum(waveform.samples)
    filtered_spectrum = spectrum / (1 + (frequencies / cutoff) ** 8)
    return Waveform(_invert_spectrum(filtered_spectrum, len(waveform.samples)))


def add_babble(waveform: Waveform, severity: float, rng: np.random.Generator) -> Waveform:
    """Mix in copies of `waveform` at random speeds and offsets, each possibly reversed."""
    indices = np.arange(len(waveform.samples))
    directions = rng.choice([-1, 1], rng.integers(2, 9))
    speeds = directions * rng.uniform(0.75, 1.3, len(directions))
    copies = [
        np.interp((indices * speed + rng.choice(indices)) % len(indices), indices, waveform.samples)
        for speed in speeds
    ]
    return _mix_at_severity(waveform, np.sum(copies, 0), severity)


def clip_peaks(waveform: Waveform, severity: float, rng: np.random.Generator) -> Waveform:
    """Clip the samples, then rescale them to their original standard deviation."""
    threshold = np.abs(waveform.samples).max() * 10 ** (-_MAX_CLIPPING_DECIBELS * severity / 20)
    clipped = waveform.samples.clip(-threshold, threshold)
    return Waveform(clipped * (waveform.samples.std() / max(clipped.std(), 1e-12)))


def add_hum(waveform: Waveform, severity: float, rng: np.random.Generator) -> Waveform:
    """Add mains hum, as a sawtooth wave of 100 or 120 Hz."""
    sawtooth = (np.arange(len(waveform.samples)) * rng.choice([100, 120]) / SAMPLE_RATE) % 1 - 0.5
    return _mix_at_severity(waveform, sawtooth, severity)


def mix_background(waveform: Waveform, background: Array, snr_decibels: float) -> Waveform:
    """Add `background` to `waveform` at a signal-to-noise ratio of `snr_decibels`."""
    target_std = max(waveform.samples.std(), 1e-3) * 10 ** (-snr_decibels / 20)
    scaled = background * (target_std / max(background.std(), 1e-12))
    return Waveform((waveform.samples + scaled).astype(np.float32))


def _mix_at_severity(waveform: Waveform, background: Array, severity: float) -> Waveform:
    snr_decibels = float(np.interp(severity, (0, 1), _SNR_DECIBELS))
    return mix_background(waveform, background, snr_decibels) if severity else waveform


def _compute_spectrum(samples: Array) -> tuple[Array, Array]:
    padded_length = 2 ** len(samples).bit_length()  # the FFT can be much slower at other lengths
    return np.fft.rfft(samples, padded_length), np.fft.rfftfreq(padded_length, 1 / SAMPLE_RATE)


def _invert_spectrum(spectrum: Array, length: int) -> Array:
    return np.fft.irfft(spectrum)[:length].astype(np.float32)


class AudioCorruptor(Corruptor[Waveform]):
    training_corruptions = MappingProxyType(
        {"mask": mask_segments, "noise": add_noise, "muffle": apply_low_pass, "crowd": add_babble}
    )
    held_out_corruptions = MappingProxyType({"clipping": clip_peaks, "hum": add_hum})

    def corrupt_half(
        self, content: Waveform, kind: str, rng: np.random.Generator
    ) -> tuple[Waveform, Array]:
        token_mask = choose_half(len(split_into_tokens(content.samples)), rng)
        sample_mask = token_mask.repeat(SAMPLES_PER_TOKEN)[: len(content.samples)]
        corrupted = self.corrupt(content, kind, 1.0, rng)
        return Waveform(np.where(sample_mask, corrupted.samples, content.samples)), token_mask
