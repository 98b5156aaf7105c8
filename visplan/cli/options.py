"""Types that several commands' flags share."""

from typing import Annotated, Literal

from cyclopts import Parameter, validators

Split = Literal["train", "validation", "test"]
Positive = Annotated[int, Parameter(validator=validators.Number(gt=0, lte=10**7))]
Processes = Annotated[int, Parameter(validator=validators.Number(gt=0, lte=1024))]
