"""The base classes of everything that is read from a client's JSON."""

from typing import Annotated, TypeVar

from pydantic import BaseModel, ConfigDict, Field

T = TypeVar("T")

FrameId = str | int
Items = Annotated[list[T], Field(fail_fast=True)]


class Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, allow_inf_nan=False)


class Lenient(Strict):
    """Passes over unknown fields, such as the labels on a reply that a client sends back."""

    model_config = ConfigDict(extra="ignore")
