"""What one of `doctor`'s checks raises."""


class Problem(Exception):
    def __init__(self, finding: str, remedy: str, *, fatal: bool = False) -> None:
        self.finding, self.remedy, self.fatal = finding, remedy, fatal
