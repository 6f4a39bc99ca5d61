"""Checks that several kinds of record share."""

from steppe.model.errors import Invalid

_LONGEST_DESCRIPTION = 256


def check_description(description: str) -> None:
    if len(description) > _LONGEST_DESCRIPTION:
        raise Invalid(f"the description is longer than {_LONGEST_DESCRIPTION} characters")
