"""Lets a command take an object's name as its argument, as well as by vcctl's flag."""

import copy
import inspect
from typing import Annotated, Any, get_args

import typer

_KEYWORD = inspect.Parameter.KEYWORD_ONLY


class NameArgument:
    """Adds `NAME` to a command's parameters, one of which is the flag `name`."""

    def __init__(self, parameters: list[inspect.Parameter]) -> None:
        flag = next(each for each in parameters if each.name == "name")
        _, option = get_args(flag.annotation)
        self._required = flag.default is flag.empty
        namespaced = any(each.name == "namespace" for each in parameters)
        argument = typer.Argument(
            metavar="NAME",
            help=option.help + (" Or NAMESPACE/NAME." if namespaced else ""),
            autocompletion=option.autocompletion,
        )
        option = copy.copy(option)
        option.help = "The same as NAME."
        self.parameters = [
            inspect.Parameter("ctx", _KEYWORD, annotation=typer.Context),
            _optional("argument", argument),
            *(
                _optional("name", option) if each is flag else each.replace(kind=_KEYWORD)
                for each in parameters
            ),
        ]

    def resolve(self, options: dict[str, Any]) -> None:
        """Leave in `options` only what the command's own function takes."""
        ctx, argument, name = options.pop("ctx"), options.pop("argument"), options["name"]
        if argument is not None:
            if "namespace" in options and "/" in argument:
                namespace, _, argument = argument.partition("/")
                given = ctx.get_parameter_source("namespace").name == "COMMANDLINE"
                if not namespace or not argument:
                    ctx.fail("Give both parts of NAMESPACE/NAME.")
                if given and options["namespace"] != namespace:
                    ctx.fail(f"NAME is in {namespace!r}, but --namespace names another.")
                options["namespace"] = namespace
            if name not in (None, argument):
                ctx.fail(f"NAME is {argument!r}, but --name is {name!r}.")
            name = argument
        if name is None and self._required:
            ctx.fail("Missing argument 'NAME'.")
        options["name"] = name or ""


def _optional(name: str, how: Any) -> inspect.Parameter:
    return inspect.Parameter(name, _KEYWORD, default=None, annotation=Annotated[str | None, how])
