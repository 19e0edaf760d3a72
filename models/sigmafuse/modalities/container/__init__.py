"""Container handling that audio and video share."""
