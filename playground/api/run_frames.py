"""The frames that start a run and follow one. playground/runs/validation.py checks the sizes."""

from typing import Annotated

from pydantic import Field, model_validator

from playground import limits
from playground.api.strict import FrameId, Strict


class RunFrame(Strict):
    id: FrameId
    task: str | None = None
    files: Annotated[dict[str, str], Field(fail_fast=True)]
    test_seconds: Annotated[int, Field(ge=1, le=limits.RUN_TEST_SECONDS)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _refuse_workspace(cls, fields: dict[str, object]) -> dict[str, object]:
        if fields.get("workspace") is not None:
            raise ValueError("workspace can't be used, as this server keeps none. Send files.")
        return {name: value for name, value in fields.items() if name != "workspace"}


class FollowFrame(Strict):
    id: FrameId
    run: str
    after: Annotated[int, Field(ge=-1)] | None = None
