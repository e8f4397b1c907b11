"""The [debias] table: where the propensity curve comes from."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from rankmill.config.base import Section

# The chance of being examined at position 1, 2, 3 and so on. The last holds for every position after it.
Chances = Annotated[tuple[Annotated[float, Field(gt=0)], ...], Field(min_length=1)]


class DebiasSettings(Section):
    method: Literal["auto", "shuffled", "moves", "combined", "supplied", "none"] = "auto"
    segment_by: str = "device"  # a column of the exposures; "" gives one curve for all
    curve: Chances | Annotated[dict[str, Chances], Field(min_length=1)] | None = None  # one, or one per segment
    clip: float = Field(0.01, gt=0, le=1)  # the lowest propensity used, so no click weighs more than 1 / clip

    @model_validator(mode="after")
    def _curve_suits_method(self) -> Self:
        if self.method == "supplied" and self.curve is None:
            raise ValueError('method = "supplied" needs a curve, like curve = [1.0, 0.6, 0.45]')
        if self.curve is not None and self.method in ("shuffled", "moves", "combined"):
            raise ValueError(f'method = "{self.method}" would ignore the curve: remove one of them')
        if isinstance(self.curve, dict) and not self.segment_by:
            raise ValueError("a curve per segment needs segment_by to name a column")
        return self
