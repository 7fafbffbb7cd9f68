"""Splits the joint graph: chooses what the forward pass saves and what the backward pass repeats.

It is a minimum cut, as in PyTorch's own partitioner, but with a CPU's costs, where repeating an
`exp` is not free, and in a fraction of the time. Reading or writing a byte costs 8.
"""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import fx

from kiln.torch_backend import custom_ops, internals, randomness, tied_weights
from kiln.torch_backend.cut import Network
from kiln.torch_backend.reader import SPLITS
from kiln.torch_backend.rules import RULES
from kiln.torch_backend.values import NUMBERS, estimated_elements, leaves

aten = torch.ops.aten


# They fuse into their consumers, as pointwise operators do.
_FUSIBLE = {custom_ops.uniform, torch.ops.prims.convert_element_type.default}
_FUSIBLE |= internals.operators("""
    _to_copy clone copy lift_fresh_copy flip repeat constant_pad_nd arange scalar_tensor fill
    full full_like new_full zeros zeros_like new_zeros ones ones_like new_ones empty empty_like
""")
_TRANSCENDENTAL = internals.operators("""
    exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh
    atanh erf erfc lgamma sigmoid gelu silu
""")
_PRODUCTS = {custom_ops.attention, custom_ops.attention_backward} | internals.operators(
    "mm bmm addmm baddbmm"
)
# They have a rule, but most sizes are left to ATen.
_CONVOLUTIONS = internals.operators("convolution convolution_backward")

# A last resort, yet finite, so that there is always a cut.
_PROHIBITIVE = 2**80


def partition(
    joint: fx.GraphModule, inputs: Any, *, num_fwd_outputs: int, **options: Any
) -> tuple[fx.GraphModule, fx.GraphModule]:
    graph = joint.graph
    graph.eliminate_dead_code()
    randomness.share_seeds(graph)
    tied_weights.add_rows_in_place(graph)
    if internals.has_memory_budget(joint) or not all(map(_is_ordinary, graph.nodes)):
        return internals.general_partition(
            joint, inputs, num_fwd_outputs=num_fwd_outputs, **options
        )
    internals.settle_checkpoints(joint)
    outputs = list(leaves(graph.output_node().args))
    _merge_repeats(graph, outputs)
    updates = graph.find_nodes(op="call_function", target=aten.copy_.default)
    primals = [n for n in graph.find_nodes(op="placeholder") if not internals.is_tangent(n)]
    forward = _ancestors([*outputs[:num_fwd_outputs], *updates, *primals], set())
    for node in graph.nodes:  # What comes free with the forward pass belongs to it.
        is_free = node.op == "call_function" and (_is_number(node) or internals.is_getitem(node))
        if is_free and forward.issuperset(node.all_input_nodes):
            forward.add(node)
    backward = _ancestors(outputs[num_fwd_outputs:], forward)

    saved = _Costs(graph, forward, backward, num_fwd_outputs).cheapest_to_save(graph)
    numbers = [node for node in saved if _is_number(node)]
    tensors = [node for node in saved if not _is_number(node)]
    forward_module, backward_module = internals.split_joint(
        joint, tensors, numbers, num_fwd_outputs
    )
    _delay(backward_module.graph, {node.name for node in forward})
    return forward_module, backward_module


def _is_ordinary(node: fx.Node) -> bool:
    """Effects, collectives and the like bring rules that PyTorch's partitioner knows."""
    if node.op in ("output", "get_attr"):
        return True
    if node.op == "placeholder":
        return _is_number(node) or isinstance(node.meta.get("val"), torch.Tensor)
    if node.target is aten.copy_.default:
        return not internals.is_backward(node)
    is_random = internals.has_tag(node.target, torch.Tag.nondeterministic_seeded)
    return not (
        isinstance(node.target, internals.HigherOrderOperator)
        or internals.mutates(node.target)
        or "c10d" in getattr(node.target, "namespace", "")
        or (is_random and internals.is_checkpointed(node))
        or "unbacked_bindings" in node.meta
    )


def _is_number(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), NUMBERS)


def _is_view(node: fx.Node) -> bool:
    source: Any = node.args[0] if internals.is_getitem(node) else node
    return internals.is_view(source.target) or source.target in SPLITS


def _base(node: fx.Node) -> fx.Node:
    while _is_view(node):
        node = node.all_input_nodes[0]
    return node


def _is_fusible(node: fx.Node) -> bool:
    is_pointwise = node.target in RULES and internals.has_tag(node.target, torch.Tag.pointwise)
    return is_pointwise or node.target in _FUSIBLE or node.op == "get_attr"


def _needs_memory(node: fx.Node) -> bool:
    """Whether the operator reads its operands from memory, whatever precedes it."""
    has_rule = node.target in RULES and node.target not in _CONVOLUTIONS
    is_native = has_rule or internals.is_getitem(node) or _is_number(node)
    return node.op == "call_function" and (node.target in _PRODUCTS or not is_native)


def _ancestors(nodes: Iterable[Any], boundary: set[fx.Node]) -> set[fx.Node]:
    found: set[fx.Node] = set()
    pending = [node for node in nodes if isinstance(node, fx.Node)]
    while pending:
        node = pending.pop()
        if node not in found and node not in boundary:
            found.add(node)
            pending += node.all_input_nodes
    return found


def _merge_repeats(graph: fx.Graph, outputs: list[Any]) -> None:
    """Autocast casts a tensor anew for each layer that reads it, and each copy would be saved."""
    visible = {_base(node) for node in outputs if isinstance(node, fx.Node)}
    first: dict[Any, fx.Node] = {}
    for node in graph.nodes:
        is_cheap = node.op == "call_function" and (_is_fusible(node) or _is_view(node))
        if is_cheap and not internals.is_backward(node) and _base(node) not in visible:
            # As text, 1, 1.0 and True differ, and so do the two zeros.
            key = node.target, str((node.args, node.kwargs)), node.meta.get("ac_graph_id")
            if (earlier := first.setdefault(key, node)) is not node:
                node.replace_all_uses_with(earlier)
                graph.erase_node(node)


def _bytes(node: fx.Node) -> int:
    example = node.meta["val"]
    return max(estimated_elements(example) * int(example.dtype.itemsize), 1)


class _Costs:
    def __init__(
        self, graph: fx.Graph, forward: set[fx.Node], backward: set[fx.Node], count: int
    ) -> None:
        self.forward = forward
        outputs = list(leaves(graph.output_node().args))
        gradients = [node for node in outputs[count:] if isinstance(node, fx.Node)]
        read = {each for node in backward for each in node.all_input_nodes}
        self.needed = forward & read.union(gradients)
        self.updated = internals.updated_inputs(graph)
        visible = {_base(node) for node in outputs[:count] if isinstance(node, fx.Node)}
        self.written_forward = self._written(forward) | visible
        self.written_backward = self._written(backward)

    @staticmethod
    def _written(nodes: set[fx.Node]) -> set[fx.Node]:
        readers = [node for node in nodes if _needs_memory(node) and not _is_view(node)]
        return {_base(each) for node in readers for each in node.all_input_nodes}

    def cheapest_to_save(self, graph: fx.Graph) -> list[fx.Node]:
        """A node has two vertices: whether the backward pass computes it, and whether it has it."""
        network = Network()
        nodes = [node for node in graph.nodes if node in self.forward]
        for node in nodes:
            computes, has = (node, "computes"), (node, "has")
            repeating = self._cost_of_repeating(node)
            network.connect(network.SOURCE, computes, repeating)
            network.connect(computes, has, self._cost_of_saving(node))
            if repeating < math.inf:
                for each in node.all_input_nodes:
                    network.connect((each, "has"), computes, math.inf)
        backward = network.smallest_sink_side([(n, "has") for n in nodes if n in self.needed])
        return [n for n in nodes if (n, "has") in backward and (n, "computes") not in backward]

    def _cost_of_saving(self, node: fx.Node) -> float:
        if _is_number(node):
            return 1
        if not isinstance(node.meta.get("val"), torch.Tensor):
            return math.inf
        if internals.must_be_saved(node):
            return _bytes(node)
        if _is_view(node) or internals.is_checkpointed(node) or node in self.updated:
            return _PROHIBITIVE
        if node.op == "placeholder":  # It must be read, but takes no further memory.
            return 7 * _bytes(node)
        made_whole = _needs_memory(node) and node.target not in _PRODUCTS
        is_written = made_whole or internals.is_getitem(node) or node in self.written_forward
        return (8 if is_written else 16) * _bytes(node)

    def _cost_of_repeating(self, node: fx.Node) -> float:
        if node.op == "placeholder" or _is_number(node) or node.target is custom_ops.seed:
            return math.inf
        if internals.must_be_saved(node):
            return math.inf
        if _is_view(node) or internals.is_checkpointed(node) or internals.is_getitem(node):
            return 0
        if not _is_fusible(node):
            return math.inf
        elements = estimated_elements(node.meta["val"])
        work = elements * (40 if node.target in _TRANSCENDENTAL else 1)
        return work + (16 * _bytes(node) if node in self.written_backward else 0)


def _delay(graph: fx.Graph, repeated: set[str]) -> None:
    """Repeat the forward pass's work just before its first use, so that results do not pile up."""
    order = {node: position for position, node in enumerate(graph.nodes)}
    placed = {node for node in order if node.op == "placeholder" or node.name not in repeated}
    for node in [node for node in order if node in placed]:
        for each in sorted(_ancestors(node.all_input_nodes, placed), key=order.__getitem__):
            node.prepend(each)
            placed.add(each)
