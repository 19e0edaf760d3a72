"""Wrappers that turn pretrained transformers models into exportable graphs."""
