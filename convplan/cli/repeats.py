"""Refusing an option that is given two values."""

import click

from convplan.network.words import refuse_repeats


class StrictGroup(click.Group):
    """A group whose commands take each option once, unless it is made to be repeated."""

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command and not isinstance(command, click.Group) and not ctx.resilient_parsing:
            refuse_repeats(command, rest)
        return name, command, rest
