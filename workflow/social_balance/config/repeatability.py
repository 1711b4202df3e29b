"""The outcome of the repeatability check, which decides whether a model at temperature 0 is treated as sampled."""

from typing import NamedTuple


class Repeatability(NamedTuple):
    """What the check found for one entry. The default means that it has not run. Field names are stored keys."""

    compared: int = 0  # the prompts that were asked again
    differed: int = 0  # those that then got another sign
    refuses_temperature: bool = False  # whether the server samples at its own temperature instead of 0
    draws: int = 0  # if the model is sampled, the size of the pool of answers to a triad prompt

    @property
    def is_sampled(self) -> bool:
        return bool(self.differed or self.refuses_temperature)

    @property
    def has_passed(self) -> bool:
        return bool(self.compared) and not self.is_sampled

    def describe_result(self) -> str:
        """Return a clause that says what the check found."""
        if self.refuses_temperature:
            return "the server refuses temperature 0"
        return f"{self.differed:,} of {self.compared:,} prompts got another sign when asked again at temperature 0"
