"""The errors that commands print as a message, without a traceback."""


class EdusieveError(Exception):
    """Something the user can put right. The message says how."""


class BadScoreError(EdusieveError):
    """The model gave NaN or infinity for a page."""


class RuleError(EdusieveError):
    """One file's values do not suit a rule. The message follows the file's name."""


class JobError(EdusieveError):
    """The job was started, or offered to a runner, and did not finish."""


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote inside a message of ours."""
    lines = [line.strip() for line in str(error).splitlines() if any(map(str.isalnum, line))]
    return lines[0][:300].rstrip(". ") if lines else type(error).__name__
