"""The exceptions whose messages are written for users, and helpers that build those messages."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class TfscaleError(Exception):
    """A failure whose message has the form "source: reason. hint".

    Args:
        source: The file, option or key at which the failure occurred.
        reason: What is wrong, as a clause with no final period.
        hint: What the user can do, in complete sentences.
    """

    exit_code = 1

    def __init__(self, source: object, reason: str, hint: str) -> None:
        super().__init__(str(source), reason, hint)

    @property
    def source(self) -> str:
        """The file, option or key at which the failure occurred."""
        return str(self.args[0])

    @property
    def reason(self) -> str:
        """What is wrong."""
        return str(self.args[1])

    def __str__(self) -> str:
        source, reason, hint = self.args
        return f"{source}: {reason}. {hint}"


class StorageError(TfscaleError):
    """An S3 request failed after the client's own retries. A later attempt may succeed."""


class InputError(TfscaleError):
    """A file, option or other input that the user supplied is invalid."""

    exit_code = 2

    # False if the error must propagate through an ErrorCollector, because the job repairs its
    # cause and retries.
    is_collectable = True


class EmptyFileError(InputError):
    """A file of intervals is valid, but has no interval on the genome."""


class InputChangedError(InputError):
    """An input file was modified or replaced while the job was reading it."""

    @classmethod
    def from_path(cls, path: str) -> "InputChangedError":
        """Create the error for the file at `path`."""
        hint = "Wait until no process is writing to the file, then run the same command again."
        return cls(path, "the file changed while the job was reading it", hint)


class MultipleInputError(InputError):
    """Several input errors from one run. The message has a line for each of `errors`."""

    def __init__(self, *errors: InputError) -> None:
        Exception.__init__(self, *errors[0].args)
        self.errors = errors

    def __str__(self) -> str:
        lines = [f"{len(self.errors)} problems:"]
        lines.extend(f"- {error}" for error in self.errors)
        return "\n".join(lines)


class ErrorCollector:
    """Records distinct input errors, so that validation can continue and report all of them.

    Attributes:
        fail_fast: Whether to raise each error immediately instead of recording it.
        errors: The recorded errors, by message.
    """

    def __init__(self, fail_fast: bool = False) -> None:
        self.fail_fast = fail_fast
        self.errors: dict[str, InputError] = {}

    def add(self, error: InputError) -> None:
        """Record `error`, or raise it if `fail_fast` is set or it is not collectable."""
        if self.fail_fast or not error.is_collectable:
            raise error
        self.errors.setdefault(str(error), error)

    @contextmanager
    def collect(self) -> Iterator[None]:
        """Pass an `InputError` that the `with` block raises to `add`."""
        try:
            yield
        except InputError as error:
            self.add(error)

    def raise_errors(self) -> None:
        """Raise the recorded error, or a `MultipleInputError` if there are several."""
        errors = list(self.errors.values())
        if len(errors) == 1:
            raise errors[0]
        if errors:
            raise MultipleInputError(*errors)


FAIL_FAST = ErrorCollector(fail_fast=True)


def describe_encoding_error(error: UnicodeEncodeError) -> InputError:
    """Build the error for a file name or argument that the locale's encoding cannot represent."""
    excerpt = error.object[max(error.start - 80, 0) : error.end + 40]
    reason = f"the text is not valid {sys.getfilesystemencoding()}, which the locale requires"
    hint = "Use a UTF-8 name, with a UTF-8 locale or PYTHONUTF8=1."
    return InputError(ascii(excerpt), reason, hint)


def build_suggestion_hint(name: str, choices: Iterable[str]) -> str:
    """Suggest the one of `choices` that is closest to the unknown `name`, or else list them."""
    choice_by_casefolded = {choice.casefold(): choice for choice in choices}
    matches = get_close_matches(name.casefold(), choice_by_casefolded, n=1)
    if matches:
        return f"Did you mean {choice_by_casefolded[matches[0]]!r}?"
    return f"Choose from: {format_list(choice_by_casefolded.values())}."


def format_count(count: int, noun: str) -> str:
    """Format `count` with `noun`, which takes an s in the plural."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def format_list(items: Iterable[object], max_count: int = 12) -> str:
    """Join the first `max_count` of `items` with commas, and state how many more there are."""
    texts = [str(item) for item in items]
    if not texts:
        return "(none)"
    joined = ", ".join(texts[:max_count])
    if len(texts) > max_count:
        return f"{joined} and {len(texts) - max_count:,} more"
    return joined
