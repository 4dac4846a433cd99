"""The installed plugins and their ops."""

from inspect import signature
from types import ModuleType

from opweave import Op, PluginError, cli, published_ops, registry
from opweave_inspector.schema import OpSummary, Plugin


def installed_plugins() -> list[Plugin]:
    return [_plugin(entry) for entry in registry.entries(registry.PLUGINS).values()]


def _plugin(entry: registry.Entry) -> Plugin:
    try:
        module = entry.load()
    except (PluginError, SystemExit) as error:
        return Plugin(entry.name, entry.distribution, str(error) or "it exits when imported", [])
    if not isinstance(module, ModuleType):
        return Plugin(entry.name, entry.distribution, f"{entry.point.value} is not a module", [])
    return Plugin(entry.name, entry.distribution, None, list(map(_summary, published_ops(module).values())))


def _summary(op: Op) -> OpSummary:
    declared = signature(op.function)
    bare = [parameter.replace(annotation=parameter.empty) for parameter in declared.parameters.values()]
    arguments = declared.replace(parameters=bare, return_annotation=declared.empty)
    return OpSummary(op.name, op.kind, op.version, str(arguments), cli.summary_of(op))
