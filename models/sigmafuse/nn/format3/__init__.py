"""The fusion network of bundle format 3, which the torch back end still runs. None is trained."""
