"""Messages that name options, in a form that each interface renders with its own syntax.

    Message("Pass ", Option("scale", (1, 5)), " or ", Option("implicit", True), ".")

is "Pass scale=(1, 5) or implicit=True." in Python, and "Pass --scale 1,5 or --implicit." on the command line.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from mdistance.sanitizing import redact_secrets


@dataclass(frozen=True, repr=False)
class Placeholder:
    """An option value that the reader must fill in: `low` in Python, and `LOW` on the command line."""

    name: str

    def __repr__(self) -> str:
        return self.name

    def __str__(self) -> str:
        return self.name.upper()


@dataclass(frozen=True)
class Option:
    """A reference to an option, by its Python keyword."""

    name: str
    value: object = None
    """A value to suggest, or None to name the option alone. True is a flag with no argument."""
    is_subject: bool = False
    """Whether the option starts a sentence such as "n must be positive", where Python prints it without backticks."""
    keyword: str | None = None
    """The Python keyword, if the function that was called spells it differently from `name`."""

    def to_keyword(self) -> str:
        keyword = self.keyword or self.name
        if self.value is not None:
            return f"{keyword}={self.value!r}"
        return keyword if self.is_subject else f"`{keyword}`"

    def to_flag(self) -> str:
        flag = "-n" if self.name == "n" else "--" + self.name.replace("_", "-")
        if self.value is None or self.value is True:
            return flag
        values = self.value if isinstance(self.value, tuple) else (self.value,)
        return f"{flag} {','.join(map(str, values))}"


class Message:
    """An immutable sequence of text and options. `str` gives the Python form, so a logger accepts it as it is."""

    def __init__(self, *parts: MessagePart) -> None:
        flattened: list[str | Option] = []
        for part in parts:
            flattened.extend(part.parts if isinstance(part, Message) else [part])
        self.parts: tuple[str | Option, ...] = tuple(flattened)

    def render_text(self, format_option: Callable[[Option], str]) -> str:
        """Join the parts, with `Option.to_keyword` or `Option.to_flag` for the options. Passwords are redacted."""
        return redact_secrets("".join(format_option(part) if isinstance(part, Option) else part for part in self.parts))

    def with_keywords(self, keywords: Mapping[str, str]) -> Message:
        """Return a copy in which the options named in `keywords` have another Python spelling. Flags are unchanged."""
        parts = [
            replace(part, keyword=keywords[part.name]) if isinstance(part, Option) and part.name in keywords else part
            for part in self.parts
        ]
        return Message(*parts)

    def __str__(self) -> str:
        return self.render_text(Option.to_keyword)

    def __repr__(self) -> str:
        return f"Message({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Message) and self.parts == other.parts

    def __hash__(self) -> int:
        return hash(self.parts)


MessagePart = str | Option | Message
