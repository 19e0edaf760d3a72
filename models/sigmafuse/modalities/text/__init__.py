"""Text, with one token for each word piece of a sentence encoder."""
