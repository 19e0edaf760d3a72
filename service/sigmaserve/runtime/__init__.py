"""The state of a running server: its model, request pipeline, admission and watchdog."""
