"""The networks of 2011, whose classes each wrote their own fields in a row, with no names.

Until that summer a module was nothing but such a row. For some months afterwards it was a table,
and the classes of nnx still wrote their row behind it. A network's file held no class name of its
own: it began with the fields of the outermost Sequential.
"""

from typing import Any

from t7.errors import FormatError
from t7.loaders.format.parser import Parser, Steps
from t7.loaders.values import TorchObject

# A field is a value with its tag, unless it is marked as a bare int, long or double.
_WINDOW = "kW:i kH:i dW:i dH:i"
_WEIGHTS = "weight bias gradWeight gradBias"
_NN_ROWS = {
    **dict.fromkeys(["Abs", "CAddTable", "CDivTable", "CMulTable", "CSubTable"], ""),
    **dict.fromkeys(["Sqrt", "Square", "Tanh"], ""),
    "Sequential": "modules",
    "SpatialConvolution": f"{_WINDOW} nInputPlane:i nOutputPlane:i {_WEIGHTS}",
    "SpatialSubSampling": f"{_WINDOW} nInputPlane:i {_WEIGHTS}",
    "Sum": "dimension:i",
}
_NNX_ROWS = {
    "Narrow": "dimension:i index:l length:l",
    "Power": "pow:d",
    "Replicate": "nfeatures:i",
    **dict.fromkeys(
        ["SpatialConvolutionMap", "SpatialConvolutionSparse"],
        f"{_WINDOW} nInputPlane:i nOutputPlane:i {_WEIGHTS} connTable",
    ),
    "SpatialLinear": f"fanin:i fanout:i weightDecay:d {_WEIGHTS}",
    "SpatialMaxPooling": f"{_WINDOW} indices",
    "SpatialNormalization": (
        "kernel nfeatures:i padW:i padH:i kerWisPair:i kerHisPair:i convo convostd squareMod "
        "sqrtMod subtractMod meanDiviseMod stdDiviseMod thresMod diviseMod coef"
    ),
    "SpatialPadding": "pad_l:i pad_r:i pad_t:i pad_b:i",
    "SpatialReSampling": "owidth:i oheight:i",
    "SpatialUpSampling": "dW:i dH:i",
    "Threshold": "threshold:d val:d",
}
_SECOND_KERNEL = "pad2W:i pad2H:i ker2WisPair:i ker2HisPair:i"
_NETWORK = ("gradInput", "output", "modules")


class _RowParser(Parser):
    def read_network(self) -> Any:
        """All that the file holds."""
        value = self._outermost()
        if not self.cursor.at_end():
            raise FormatError("something follows the network")
        is_network = isinstance(value, dict) and value.keys() == set(_NETWORK)
        return TorchObject("nn.Sequential", value) if is_network else value

    def _outermost(self) -> Any:
        return self.read()

    def _row(self, instance: TorchObject, row: str) -> Steps:
        fields = yield from self._fields(row)
        if instance.typename == "nn.SpatialNormalization":
            if not hasattr(fields["kernel"], "shape"):
                fields |= yield from self._fields(_SECOND_KERNEL)
            if threshold := self.cursor.int32():  # 0 stands for none
                fields["fixedThres"] = threshold
        return fields

    def _fields(self, row: str) -> Steps:
        bare = {"i": self.cursor.int32, "l": self._long, "d": self.cursor.double}
        fields = {}
        for name, _, kind in (field.partition(":") for field in row.split()):
            fields[name] = bare[kind]() if kind else (yield name)
        return fields


class RowsAlone(_RowParser):
    def _outermost(self) -> Any:
        fields = {name: self.read() for name in _NETWORK}
        if not isinstance(fields["modules"], list):
            raise FormatError("this is no network")
        return fields

    def _instance(self, instance: TorchObject) -> Steps:
        row = (_NN_ROWS | _NNX_ROWS).get(instance.typename.removeprefix("nn."))
        if row is None:
            raise FormatError("the row of this class is not known")
        fields = yield from self._row(instance, f"gradInput output {row}")
        instance.fields = self._table_of(fields)
        return instance


class RowsBehindTables(_RowParser):
    def _instance(self, instance: TorchObject) -> Steps:
        yield from super()._instance(instance)
        yield from self._row(instance, _NNX_ROWS.get(instance.typename.removeprefix("nn."), ""))
        return instance  # the row only repeats what the table has
