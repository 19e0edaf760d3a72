"""A FastAPI route that only parses a request's JSON: the baseline of `benchmarks.host_overhead`."""

from typing import Annotated

import typer
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel

app = FastAPI()


class TextRequest(BaseModel):
    text: str


@app.post("/predict")
async def count_characters(request: TextRequest) -> dict[str, int]:
    return {"length": len(request.text)}


def main(port: Annotated[int, typer.Option()]) -> None:
    uvicorn.run(app, host="127.0.0.1", port=port, log_level="warning")


if __name__ == "__main__":
    typer.run(main)
