"""The audio format on which the decoder, the encoder network and the pooler agree."""

SAMPLE_RATE = 16_000  # hertz
SAMPLES_PER_TOKEN = SAMPLE_RATE // 10
STATES_PER_TOKEN = 5  # Whisper emits one hidden state every 20 ms
