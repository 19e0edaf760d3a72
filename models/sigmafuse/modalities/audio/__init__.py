"""Audio, with one token for each tenth of a second, from a Whisper encoder."""
