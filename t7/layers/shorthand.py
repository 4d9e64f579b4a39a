"""Shorthand for the small networks of stock modules that third-party constructors build."""

from t7.layers.containers import ConcatTable, Sequential
from t7.layers.table_arithmetic import CAddTable, CMulTable
from t7.layers.tables import SelectTable
from t7.runtime.module import Module


def series(*modules: Module) -> Sequential:
    network = Sequential()
    network.modules = list(modules)
    return network


def branches(*modules: Module) -> ConcatTable:
    network = ConcatTable()
    network.modules = list(modules)
    return network


def item(index: int, *then: Module) -> Module:
    """One item of a table, counted from 1, through some modules."""
    return series(SelectTable(index), *then) if then else SelectTable(index)


def added(*terms: Module) -> Sequential:
    return series(branches(*terms), CAddTable())


def multiplied(*factors: Module) -> Sequential:
    return series(branches(*factors), CMulTable())
