"""The ops of `tf.raw_ops`, under their names and arguments, as composites of the native ops.

Any list or scalar argument may be a tensor. A fed one makes a new plan for each value, except the indices
of gathers and scatters and the `begin` of `Slice`. These differ from TensorFlow:

- Errors are Python's: ValueError, IndexError, and FloatingPointError from `CheckNumerics`.
- Python integers become int64, as everywhere in opweave, and dtypes are NumPy's.
- A window that does not fit its padded image is an error, where TensorFlow may give an empty result.
- Pooling runs over height and width only, and there is no "NCHW_VECT_C".
- Some arguments that TensorFlow refuses have their natural meaning, such as a mirrored border that is
  wider than its axis, or operands that broadcast.
"""

from opweave_tf.activations import (
    LeakyRelu,
    LeakyReluGrad,
    LogSoftmax,
    Relu,
    ReluGrad,
    Sigmoid,
    SigmoidGrad,
    Softmax,
    SoftmaxCrossEntropyWithLogits,
    Tanh,
    TanhGrad,
)
from opweave_tf.blocks import (
    BatchToSpace,
    BatchToSpaceND,
    DepthToSpace,
    ExtractImagePatches,
    SpaceToBatch,
    SpaceToBatchND,
    SpaceToDepth,
)
from opweave_tf.convolution import Conv2D, Conv2DBackpropFilter, Conv2DBackpropInput
from opweave_tf.diagonals import Diag, DiagPart, MatrixBandPart, MatrixDiag, MatrixDiagPart, MatrixSetDiag
from opweave_tf.indexing import (
    DynamicStitch,
    Gather,
    GatherNd,
    GatherV2,
    ListDiff,
    ScatterNd,
    ScatterNdNonAliasingAdd,
    UnsortedSegmentSum,
)
from opweave_tf.joining import (
    Concat,
    ConcatOffset,
    ConcatV2,
    Pack,
    Slice,
    Split,
    SplitV,
    StridedSlice,
    StridedSliceGrad,
    Tile,
    Unpack,
)
from opweave_tf.making import Const, Fill, OneHot, OnesLike, PlaceholderWithDefault, ZerosLike
from opweave_tf.padding import MirrorPad, MirrorPadGrad, Pad, PadV2, Reverse, ReverseSequence, ReverseV2
from opweave_tf.passing import CheckNumerics, Identity, IdentityN, PreventGradient, RefIdentity, StopGradient
from opweave_tf.pooling import AvgPool, AvgPoolGrad, MaxPool, MaxPoolGrad, MaxPoolGradGrad
from opweave_tf.quantizing import QuantizeAndDequantize, QuantizeAndDequantizeV2, QuantizeAndDequantizeV3
from opweave_tf.sequences import EditDistance
from opweave_tf.shapes import (
    BroadcastGradientArgs,
    ConjugateTranspose,
    ExpandDims,
    InvertPermutation,
    Rank,
    Reshape,
    Shape,
    ShapeN,
    Size,
    Squeeze,
    Transpose,
)

__all__ = [
    "AvgPool", "AvgPoolGrad", "BatchToSpace", "BatchToSpaceND", "BroadcastGradientArgs", "CheckNumerics",
    "Concat", "ConcatOffset", "ConcatV2", "ConjugateTranspose", "Const", "Conv2D", "Conv2DBackpropFilter",
    "Conv2DBackpropInput", "DepthToSpace", "Diag", "DiagPart", "DynamicStitch", "EditDistance",
    "ExpandDims", "ExtractImagePatches", "Fill", "Gather", "GatherNd", "GatherV2", "Identity", "IdentityN",
    "InvertPermutation", "LeakyRelu", "LeakyReluGrad", "ListDiff", "LogSoftmax", "MatrixBandPart",
    "MatrixDiag", "MatrixDiagPart", "MatrixSetDiag", "MaxPool", "MaxPoolGrad", "MaxPoolGradGrad",
    "MirrorPad", "MirrorPadGrad", "OneHot", "OnesLike", "Pack", "Pad", "PadV2", "PlaceholderWithDefault",
    "PreventGradient", "QuantizeAndDequantize", "QuantizeAndDequantizeV2", "QuantizeAndDequantizeV3",
    "Rank", "RefIdentity", "Relu", "ReluGrad", "Reshape", "Reverse", "ReverseSequence", "ReverseV2",
    "ScatterNd", "ScatterNdNonAliasingAdd", "Shape", "ShapeN", "Sigmoid", "SigmoidGrad", "Size", "Slice",
    "Softmax", "SoftmaxCrossEntropyWithLogits", "SpaceToBatch", "SpaceToBatchND", "SpaceToDepth", "Split",
    "SplitV", "Squeeze", "StopGradient", "StridedSlice", "StridedSliceGrad", "Tanh", "TanhGrad", "Tile",
    "Transpose", "Unpack", "UnsortedSegmentSum", "ZerosLike",
]  # fmt: skip
