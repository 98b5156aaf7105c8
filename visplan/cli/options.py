"""Types that several commands' flags share."""

from typing import Annotated, Literal

from cyclopts import Parameter, validators

Split = Literal["train", "validation", "test"]
Positive = Annotated[int, Parameter(validator=validators.Number(gt=0))]
