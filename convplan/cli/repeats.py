"""Refusing an option that is given two values, of which click would keep only the last."""

import copy

import click

from convplan.api.words import given_twice


class StrictGroup(click.Group):
    """A group whose commands take each option once, unless it is made to be repeated."""

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command and not isinstance(command, click.Group) and not ctx.resilient_parsing:
            _refuse_repeats(command, rest)
        return name, command, rest


def _refuse_repeats(command: click.Command, args: list[str]) -> None:
    """Parse the arguments as if every option could be repeated, and look at what each got."""
    params = [copy.copy(param) for param in command.params]
    singles = [p for p in params if isinstance(p, click.Option) and not (p.multiple or p.is_flag)]
    for option in singles:
        option.multiple = True
    lenient = click.Command(command.name, params=params)
    try:
        given, _, _ = lenient.make_parser(click.Context(lenient)).parse_args(list(args))
    except click.UsageError:
        return  # the command's own parser reports it
    for option in singles:
        values = list(dict.fromkeys(given.get(option.name or "", ())))
        if len(values) > 1:
            raise given_twice(option.opts[-1], values[0], values[1])
