"""Finds what would keep a graph from running wholly on a GPU, on a machine that need have none.

TensorFlow's kernel registry says which ops have a GPU kernel, and which of a kernel's tensors lie in the host's memory
all the same. A tensor that is made on one side and read on the other is copied each time the graph runs.
"""

import collections
import enum
import functools
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.framework import kernels
from tensorflow.python.ops.control_flow_util_v2 import get_func_graph

LARGEST_FOLDED_BYTES = 100 * 1024  # TensorFlow works out smaller constants once, before it runs a graph.
_LOOPS = ("While", "StatelessWhile")
_BRANCHES = ("If", "StatelessIf")
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_SHAPE_READERS = ("Shape", "ShapeN", "Size", "Rank")


class Place(enum.Enum):
    HOST = "the host"
    DEVICE = "the GPU"
    EITHER = "either"  # A constant or a handle, which needs no copy.


class Obstacle(NamedTuple):
    problem: str
    op_name: str


def has_gpu_kernels() -> bool:
    """False for a build without CUDA, whose registry can tell nothing."""
    return any(kernel.device_type == "GPU" for kernel in kernels.get_registered_kernels_for_op("Conv2D").kernel)


def find_obstacles(graph: Any) -> list[Obstacle]:
    """Of a concrete function's graph, run without XLA, whose arguments lie where TensorFlow puts them."""
    found: list[Obstacle] = []
    _walk(graph, [_usual_place(tensor) for tensor in graph.inputs], found)
    return list(dict.fromkeys(found))


def summarize(obstacles: list[Obstacle]) -> list[str]:
    """A line for each kind of problem."""
    names = collections.defaultdict(list)
    for problem, op_name in obstacles:
        names[problem].append(op_name)
    return [f"{problem} ({ops[0]}{f' and {len(ops) - 1} more' if ops[1:] else ''})" for problem, ops in names.items()]


def _walk(graph: Any, arguments: list[Place], found: list[Obstacle]) -> list[Place]:
    """Returns where the graph's outputs lie."""
    places = {tensor.name: place for tensor, place in zip(graph.inputs, arguments, strict=True)}
    for op in _ops_that_run(graph):
        if op.type != "Placeholder":
            outputs = _run(op, [places[tensor.name] for tensor in op.inputs], found)
            places.update(zip((tensor.name for tensor in op.outputs), outputs, strict=True))
    return [places[tensor.name] for tensor in graph.outputs]


def _run(op: tf.Operation, given: list[Place], found: list[Obstacle]) -> list[Place]:
    if op.type in (*_LOOPS, *_BRANCHES, *_CALLS):
        return _run_nested(op, given, found)
    if op.type == "Identity":  # TensorFlow's optimiser removes it.
        return given
    if _is_folded(op, given):
        return [Place.EITHER] * len(op.outputs)
    kernel = _gpu_kernel(op)
    if kernel is None:
        found.append(Obstacle(f"{_described(op)} has no GPU kernel", op.name))
        return [Place.EITHER] * len(op.outputs)  # The copies around it are the same fault.
    if op.type == "ReadVariableOp" and op.outputs[0].dtype == tf.int32:
        found.append(Obstacle("an int32 variable stays on the host, where XLA cannot read it", op.name))
    _note_copies(op, given, _places_of(op, op.op_def.input_arg, kernel), found)
    outputs = _places_of(op, op.op_def.output_arg, kernel)
    return [Place.EITHER if t.dtype == tf.resource else place for t, place in zip(op.outputs, outputs, strict=True)]


def _run_nested(op: tf.Operation, given: list[Place], found: list[Obstacle]) -> list[Place]:
    tensors = list(op.inputs)
    if op.type in _BRANCHES:
        _note_decision(op, given[0], found)
        tensors, given = tensors[1:], given[1:]

    def inner(attribute: str) -> Any:
        return get_func_graph(op, [tensor.shape for tensor in tensors], op.get_attr(attribute).name)

    if op.type in _CALLS and _is_compiled(op):  # XLA keeps all of it on the device.
        return [Place.DEVICE] * len(op.outputs)
    wanted = list(map(_usual_place, tensors))
    _note_copies(op, given, wanted, found)
    if op.type not in _LOOPS:
        arguments = [Place.EITHER if have is Place.EITHER else want for have, want in zip(given, wanted, strict=True)]
        for attribute in ("then_branch", "else_branch") if op.type in _BRANCHES else ("f",):
            _walk(inner(attribute), arguments, found)
    else:
        _note_decision(op, _walk(inner("cond"), wanted, found)[0], found)
        _walk(inner("body"), wanted, found)
    return list(map(_usual_place, op.outputs))


def _note_copies(op: tf.Operation, given: list[Place], wanted: list[Place], found: list[Obstacle]) -> None:
    for tensor, have, want in zip(op.inputs[len(op.inputs) - len(given) :], given, wanted, strict=True):
        if Place.EITHER not in (have, want) and have is not want:
            problem = f"{tensor.dtype.name} from {tensor.op.type} is copied to {want.value} for {op.type}"
            found.append(Obstacle(problem, op.name))


def _note_decision(op: tf.Operation, condition: Place, found: list[Obstacle]) -> None:
    if condition is Place.DEVICE:
        found.append(Obstacle("the host waits for the GPU to decide a branch or a loop", op.name))


def _ops_that_run(graph: Any) -> list[tf.Operation]:
    """Those that an output or an assignment depends on, each after its inputs."""
    needed: dict[tf.Operation, None] = {}
    pending = [tensor.op for tensor in graph.outputs]
    pending += [op for op in graph.get_operations() if op.op_def.is_stateful and op.type != "ReadVariableOp"]
    while pending:
        op = pending[-1]
        if missing := [tensor.op for tensor in op.inputs if tensor.op not in needed]:
            pending += missing
        else:
            needed[pending.pop()] = None
    return list(needed)


def _is_folded(op: tf.Operation, given: list[Place]) -> bool:
    if op.type in _SHAPE_READERS and all(tensor.shape.is_fully_defined() for tensor in op.inputs):
        return True
    if op.op_def.is_stateful or any(place is not Place.EITHER for place in given):
        return False
    return sum((tensor.shape.num_elements() or 0) * tensor.dtype.size for tensor in op.outputs) <= LARGEST_FOLDED_BYTES


def _is_compiled(op: tf.Operation) -> bool:
    return "_XlaMustCompile" in op.node_def.attr and bool(op.get_attr("_XlaMustCompile"))


def _usual_place(tensor: tf.Tensor) -> Place:
    """Where it lies as it enters or leaves a function, a loop or a branch."""
    return {tf.int32: Place.HOST, tf.string: Place.HOST, tf.resource: Place.EITHER}.get(tensor.dtype, Place.DEVICE)


@functools.cache
def _candidates(op_type: str) -> list[Any]:
    """In TensorFlow's order of choice. A DEFAULT kernel serves any device that has none of its own."""
    registered = kernels.get_registered_kernels_for_op(op_type).kernel
    usable = [kernel for kernel in registered if kernel.device_type in ("GPU", "DEFAULT") and not kernel.label]
    return sorted(usable, key=lambda kernel: (kernel.device_type != "GPU", -kernel.priority))


def _gpu_kernel(op: tf.Operation) -> Any:
    attributes = op.node_def.attr

    def holds(constraint: Any) -> bool:
        value = attributes[constraint.name]
        types = [value.type] if value.HasField("type") else value.list.type
        return set(types) <= set(constraint.allowed_values.list.type)

    return next((kernel for kernel in _candidates(op.type) if all(map(holds, kernel.constraint))), None)


def _places_of(op: tf.Operation, arguments: Any, kernel: Any) -> list[Place]:
    """One for each tensor, where an argument may stand for a list of them."""
    places = []
    for argument in arguments:
        count = len(op.get_attr(argument.type_list_attr)) if argument.type_list_attr else 1
        count = op.get_attr(argument.number_attr) if argument.number_attr else count
        places += [Place.HOST if argument.name in kernel.host_memory_arg else Place.DEVICE] * count
    return places


def _described(op: tf.Operation) -> str:
    types = [tf.as_dtype(value.type).name for _, value in sorted(op.node_def.attr.items()) if value.HasField("type")]
    return f"{op.type} of {', '.join(dict.fromkeys(types))}" if types else str(op.type)
