"""Serve a model with FastAPI: ``MODEL=model.competent uvicorn --app-dir examples serve:app``."""

import os

from fastapi import FastAPI, HTTPException

import competent

MAX_ERROR = 0.1

model = competent.load(os.environ["MODEL"])
model.decide(dict.fromkeys(model.column_types_))  # a warm-up call loads the kernels
app = FastAPI()


@app.post("/decide")
def decide(record: dict) -> dict:
    try:
        decision = model.decide(record, MAX_ERROR)
    except (TypeError, ValueError) as error:  # a missing column, or an unparsable value
        raise HTTPException(422, str(error)) from None
    if len(decision) != 1:
        raise HTTPException(422, "Send one record, with one value for each column.")
    return {
        "label": None if decision.abstained[0] else decision.label.tolist()[0],
        "reliability": float(decision.reliability[0]),
        "far": bool(decision.far[0]),
    }
