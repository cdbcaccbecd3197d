"""The parser. The options of a run come from their declarations in `config.options`."""

import argparse
import contextlib
from collections.abc import Callable
from typing import Any, NoReturn

from .. import __version__
from ..config import options
from ..config.options import Declaration, Options, Settings, format_flag, get_declarations
from . import commands

PROGRAM = "lasagne-resnet"
BAD_USAGE = 2
JOBS = Declaration(options.RUN, int, "runs at a time", bounds=(1, 1024))


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(BAD_USAGE, f"{PROGRAM}: error: {message}\n")


def _get_converter(declaration: Declaration) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        with contextlib.suppress(ValueError):
            return declaration.convert_item(declaration.value_type(text))
        raise argparse.ArgumentTypeError(f"{text!r} is not {declaration.describe_values()}")

    return convert


def _add_flag(
    group: Any, name: str, declaration: Declaration, default: Any = None, is_swept: bool = False
) -> None:
    if declaration.switches:
        group = group.add_mutually_exclusive_group()
        for value, help in declaration.switches.items():
            const = [value] if is_swept else value
            group.add_argument(
                format_flag(value), dest=name, action="store_const", const=const, help=help
            )
    if declaration.value_type is bool:
        group.add_argument(format_flag(name), action="store_true", help=declaration.help)
    else:
        takes_several = is_swept or declaration.is_sequence
        if declaration.bare_value:
            arity = {"nargs": "*"} if takes_several else {"nargs": "?", "const": True}
        else:
            arity = {"nargs": "+"} if takes_several else {}
        values = [*declaration.choices, *["..."] * bool(declaration.reference)]
        group.add_argument(
            format_flag(name),
            type=_get_converter(declaration),
            default=None if is_swept else default,
            metavar=declaration.metavar or ("{" + ",".join(values) + "}" if values else None),
            help=declaration.help + f" (default {default})" * (default is not None),
            **arity,
        )


def add_declared_flags(command: argparse.ArgumentParser, *titles: str) -> None:
    """Add the options and settings of these groups."""
    for title in titles:
        group = command.add_argument_group(title)
        for cls in (Options, Settings):
            for name, declaration in get_declarations(cls, title).items():
                is_swept = cls is Options and declaration.is_scalar
                _add_flag(group, name, declaration, getattr(cls, name), is_swept)


def _add_loading_flags(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group(
        "how the weights were trained",
        "An .npz records none of this, but its depth and block are inferred. A results file needs "
        "only your own --network or --block, and --dataset if the data has moved.",
    )
    for name, declaration in options.LOADING_OPTIONS.items():
        _add_flag(group, name, declaration)


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(PROGRAM, description="Residual networks on CIFAR-10 in Theano and Lasagne.")
    parser.add_argument("--version", action="version", version=f"{PROGRAM} {__version__}")
    subparsers = parser.add_subparsers(title="commands", dest="command", required=True)

    def add_command(name: str, run: commands.Command, help: str, *titles: str) -> Any:
        command = subparsers.add_parser(name, help=help, description=help)
        command.set_defaults(run=run)
        command.add_argument(
            "--json", action="store_true", help="JSON on stdout, all else on stderr"
        )
        add_declared_flags(command, *titles)
        return command

    command = add_command(
        "train", commands.run_train, "train networks, or resume their runs", *options.GROUPS
    )
    command.epilog = "Several values of any option of a run make a sweep of their combinations."
    sweep = command.add_argument_group("where a sweep runs").add_mutually_exclusive_group()
    sweep.add_argument("--jobs", type=_get_converter(JOBS), default=1, help=JOBS.help)
    sweep.add_argument("--scheduler", metavar="ADDRESS", help="of a Dask cluster")

    weights_help = "a results file, a Lasagne .npz, or a shipped name such as blog-32"
    model_help = f"{weights_help}; or a .safetensors file, or a name such as timm/resnet18.a1_in1k"
    inference = options.BACKEND, options.DATA_LOCATION
    command = add_command("evaluate", commands.run_evaluate, "measure accuracy", *inference)
    command.add_argument("files", metavar="WEIGHTS", nargs="+", help=weights_help)
    _add_loading_flags(command)
    command = add_command("predict", commands.run_predict, "classify images", *inference)
    command.add_argument("file", metavar="WEIGHTS", help=model_help)
    _add_loading_flags(command)
    command.add_argument("images", metavar="IMAGE_OR_DIRECTORY", nargs="+")
    command = add_command("export", commands.run_export, "write a model as ONNX", *inference)
    command.add_argument("file", metavar="WEIGHTS", help=model_help)
    _add_loading_flags(command)
    command.add_argument("output", metavar="OUTPUT", help="the file to write, such as model.onnx")
    command = add_command(
        "info", commands.run_info, "describe a results file, and give the command for its run"
    )
    command.add_argument("file", metavar="FILE")
    command = add_command(
        "report", commands.run_report, "tabulate and plot runs beside the published results",
        options.DATA_LOCATION,
    )  # fmt: skip
    command.add_argument("directory", metavar="DIR")
    command.add_argument(
        "--out", metavar="DIR", help="for the report's files (default: the same directory)"
    )
    help = "run a Theano or Lasagne script on a backend"
    command = subparsers.add_parser("run", help=help, description=help)
    command.set_defaults(run=commands.run_old_script, json=False)
    add_declared_flags(command, options.BACKEND)
    command.add_argument(
        "script", metavar="SCRIPT", nargs=argparse.PARSER, help="a Python file, and its arguments"
    )
    add_command("recipes", commands.run_recipes, "list the recipes and their published results")
    add_command(
        "doctor", commands.run_doctor, "check this machine, and say how to fix what is missing",
        options.DATA_LOCATION,
    )  # fmt: skip
    return parser
