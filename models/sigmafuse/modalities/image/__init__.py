"""Images, with one token for each patch of a SigLIP vision encoder."""
