"""Erase what was deleted from a data folder, and give back its room. No server may be using the folder."""

import argparse

from lookalike_server.cli.connect import add_storage_flags, named_server, settings_from
from lookalike_server.engine.plugins.registry import Registry, instantiate
from lookalike_server.engine.wording import invalid


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--forget-pruned", action="store_true", help="also erase the metadata kept of pruned files")
    add_storage_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    if named_server(arguments):
        raise invalid(
            "LOOKALIKE_SERVER is set, but a running server cannot be compacted. "
            "Stop it, and on its machine name its folder with --data."
        )
    settings = settings_from(arguments)
    backend = instantiate(Registry((), settings.presets).backends, settings.backend_name, settings.backend_options)
    before, after = backend.compact(settings.backend_url, forget_pruned=arguments.forget_pruned)
    print("Erased what was deleted.")
    if arguments.forget_pruned:
        print("Erased the metadata of pruned files.")
    else:
        print("Kept any metadata of pruned, moved and replaced files; --forget-pruned erases it.")
    print(f"Size: {before / 1e6:,.1f} MB before, {after / 1e6:,.1f} MB after.")
