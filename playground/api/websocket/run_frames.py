"""The frames that start a run and follow one. playground/runs/validation.py checks the sizes."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from playground import limits
from playground.parsing.strict import FrameId, Strict
from playground.runs.options import RunOptions


class RunFrame(Strict):
    id: FrameId
    task: str | None = None
    files: Annotated[dict[str, str], Field(fail_fast=True)] | None = None
    workspace: str | None = None
    test_seconds: Annotated[int, Field(ge=1, le=limits.RUN_TEST_SECONDS)] | None = None
    test_command: str | None = None
    edit_tests: bool | None = None
    may_delete: bool | None = None
    continues: str | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.files is None and self.workspace is None and self.continues is None:
            raise ValueError("files is required, unless the run has workspace or continues.")
        if self.files is not None and self.workspace is not None:
            raise ValueError("A run takes files or a workspace, and this one has both.")
        return self

    def options(self, *, outside_model: bool) -> RunOptions:
        return RunOptions(
            test_seconds=self.test_seconds,
            test_command=(self.test_command or "").strip(),
            edit_tests=bool(self.edit_tests),
            may_delete=bool(self.may_delete),
            outside_model=outside_model,
            continues=self.continues,
        )


class FollowFrame(Strict):
    id: FrameId
    run: str
    after: Annotated[int, Field(ge=-1)] | None = None
