"""Video, as the patches of a few frames from the image encoder."""
