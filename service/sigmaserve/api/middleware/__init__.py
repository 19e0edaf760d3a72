"""The ASGI middleware. `app.py` defines the order in which a request passes through it."""
