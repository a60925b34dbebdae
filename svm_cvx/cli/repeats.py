"""Refusing an option that is given twice, since Typer would keep only its last value."""

import copy
from typing import Any

from typer import Exit
from typer.core import TyperCommand

from svm_cvx.cli.output import say

_INSTEAD = {
    "gamma": "To try several, use `svm-cvx tune --gammas`.",
    "C": "To try several, use `svm-cvx path --Cs` or `svm-cvx tune --Cs`.",
}


class CommandWithoutRepeats(TyperCommand):
    """A command that looks at every value of each option before it parses them."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = [option for option in self.params if option.param_type_name == "option"]
        single = [option for option in options if not option.multiple]
        probe = copy.copy(self)
        probe.params = [copy.copy(option) for option in options]
        for option in probe.params:
            option.multiple = True
        values, _, _ = probe.make_parser(ctx).parse_args(args=list(args))
        for option in single:
            if len(set(values.get(str(option.name), ()))) > 1:
                flag = option.opts[0]
                advice = _INSTEAD.get(flag.lstrip("-"), "Give it once.")
                say(f"Error: {flag} takes one value, and was given several. {advice}", aside=True)
                raise Exit(2)
        return super().parse_args(ctx, args)
