"""Refusing an option that is given twice, where only the last value would count."""

from collections import Counter
from typing import Any

import typer
from typer.core import TyperCommand


class StrictCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            if count > 1 and not option.multiple and not getattr(option, "is_flag", False):
                raise typer.BadParameter(
                    "it takes one value, so give it once", ctx, param_hint=option.opts
                )
        return super().parse_args(ctx, args)
