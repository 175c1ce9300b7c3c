"""The frames that start a run and follow one. playground/runs/validation.py checks the sizes."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from playground import limits
from playground.api.strict import FrameId, Strict


class RunFrame(Strict):
    id: FrameId
    task: str | None = None
    files: Annotated[dict[str, str], Field(fail_fast=True)] | None = None
    workspace: str | None = None
    test_seconds: Annotated[int, Field(ge=1, le=limits.RUN_TEST_SECONDS)] | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.files is None and self.workspace is None:
            raise ValueError("files is required, unless the run names a workspace.")
        if self.files is not None and self.workspace is not None:
            raise ValueError("A run takes files or a workspace, and this one has both.")
        return self


class FollowFrame(Strict):
    id: FrameId
    run: str
    after: Annotated[int, Field(ge=-1)] | None = None
