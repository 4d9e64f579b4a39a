"""What replaying a case found."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from t7.regression.compare import Difference
from t7.regression.layers import LayerDifference
from t7.text import printable

Status = Literal["pass", "fail", "error", "skip", "updated"]


@dataclass(eq=False)
class CaseResult:
    name: str
    path: Path | None = None
    differences: list[Difference] = field(default_factory=list)
    """One for each field that was compared."""
    known: list[Difference] = field(default_factory=list)
    """Gradients that differ because Torch7's are wrong. They neither pass nor fail."""
    layer: LayerDifference | None = None
    """The first that differs."""
    layers_compared: int = 0
    status: Status = "pass"
    """An error is a case that could not be tried, such as one whose model is missing."""
    reason: str | None = None
    """For whatever the differences do not explain."""
    notes: list[str] = field(default_factory=list)
    output: Any = None
    picture: Path | None = None

    @property
    def passed(self) -> bool:
        return self.status == "pass"

    @property
    def worst(self) -> Difference | None:
        """The difference that is furthest over its tolerance, or nearest to it."""
        return max(self.differences, key=lambda item: item.severity, default=None)

    def fail(self, reason: str) -> None:
        self.status, self.reason = "fail", "\n".join(filter(None, [self.reason, reason]))

    def refuse(self, reason: str) -> None:
        """Say why the case was not updated."""
        lines = [f"not updated: {reason}", None if self.reason == reason else self.reason]
        self.status, self.reason = "error", "\n".join(filter(None, lines))

    def explanation(self) -> list[str]:
        """Lines that are safe to print, the most telling first."""
        failed = [item for item in self.differences if not item.passed]
        lines = self.reason.split("\n") if self.reason else []
        lines += [str(item) for item in failed or filter(None, [self.worst])]
        lines += [f"first layer that differs: {self.layer}"] if self.layer else []
        lines += [f"known difference, as Torch7's gradient is wrong: {item}" for item in self.known]
        lines += [f"picture: {self.picture}"] if self.picture else []
        return [printable(line) for line in lines + self.notes]

    def __str__(self) -> str:
        return "\n  ".join([f"{self.status.upper()} {printable(self.name)}", *self.explanation()])
