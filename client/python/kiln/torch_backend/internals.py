"""Every use of PyTorch's private interfaces, so that a new release breaks one file at most."""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch._decomp
import torch._dynamo
import torch._functorch.config
from torch import Tensor, fx
from torch._C._dynamo import eval_frame
from torch._dynamo import symbolic_convert
from torch._dynamo.utils import counters, flatten_graph_inputs
from torch._functorch import partitioners
from torch._functorch._aot_autograd import autograd_cache, runtime_wrappers, schemas
from torch._functorch.aot_autograd import aot_module_simplified
from torch._inductor.output_code import OutputCode
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx.experimental import symbolic_shapes
from torch.utils._python_dispatch import _disable_current_modes

Operator = torch._ops.OpOverload
OperatorPacket = torch._ops.OpOverloadPacket
HigherOrderOperator = torch._ops.HigherOrderOperator
Function = Callable[..., Any]
_F = TypeVar("_F", bound=Function)


certainly = symbolic_shapes.statically_known_true
mark_dynamic_dims = runtime_wrappers.mark_dynamo_propagated_dynamic_indices
outside_tracing = _disable_current_modes
without_autocast = torch._C._DisableAutocast
suggested_format = torch._prims_common.suggest_memory_format
profiler_range = torch._C._profiler._RecordFunctionFast


IS_PROFILING = "torch.autograd.profiler._is_profiler_enabled"  # for generated code


def is_profiling() -> bool:
    return bool(torch.autograd.profiler._is_profiler_enabled)


# Operators


def overloads(op: Any) -> list[Operator]:
    """The operator itself, or those overloads in a packet that write to no argument."""
    if not isinstance(op, OperatorPacket):
        return [op]
    return [each for name in op.overloads() if not mutates(each := getattr(op, name))]


def operators(names: str) -> set[Operator]:
    """Those overloads of the ATen operators with these names, which white space divides."""
    return {each for name in names.split() for each in overloads(getattr(torch.ops.aten, name))}


def mutates(target: Any) -> bool:
    return isinstance(target, Operator) and target._schema.is_mutable


def is_view(target: Any) -> bool:
    """Whether the result shares the first argument's memory."""
    unmarked = torch.ops.aten._unsafe_view.default
    return isinstance(target, Operator) and (bool(target.is_view) or target is unmarked)


def has_tag(target: Any, tag: torch.Tag) -> bool:
    return isinstance(target, Operator) and tag in target.tags


def onednn_convolves(dtype: torch.dtype) -> bool:
    """Whether ATen has a fast convolution for the type on this CPU."""
    if not torch.backends.mkldnn.is_available() or dtype == torch.float64:
        return False
    name = {torch.bfloat16: "bf16", torch.float16: "fp16"}.get(dtype)
    return not name or bool(getattr(torch.ops.mkldnn, f"_is_mkldnn_{name}_supported")())


def core_decompositions() -> dict[Any, Function]:
    return torch._decomp._core_aten_decompositions_post_autograd()


def decompositions_of(ops: Iterable[Any]) -> dict[Any, Function]:
    return torch._decomp.get_decompositions(list(ops))


@contextlib.contextmanager
def composites_replaced(replacements: Mapping[Operator, Function]) -> Iterator[None]:
    """Replace composite operators above autograd, where decompositions do not reach.

    Only tracing consults these kernels, and Dynamo's lock admits one trace at a time.
    A replacement declines by returning NotImplemented, or by asking about a size that data decides.
    """
    composite, autograd = (
        torch._C.DispatchKey.CompositeImplicitAutograd,
        torch._C.DispatchKey.Autograd,
    )

    def kernel(replacement: Function, otherwise: Function) -> Function:
        def run(*args: Any, **kwargs: Any) -> Any:
            result = NotImplemented
            if _is_plain_trace([*args, *kwargs.values()]):
                with contextlib.suppress(symbolic_shapes.GuardOnDataDependentSymNode):
                    result = replacement(*args, **kwargs)
            return otherwise(*args, **kwargs) if result is NotImplemented else result

        return run

    originals = {op: op.py_kernels for op in replacements}
    for op, theirs in originals.items():
        ours = kernel(
            replacements[op], theirs.get(composite, functools.partial(op._op_dk, composite))
        )
        op.py_kernels = theirs | dict.fromkeys({composite} | (theirs.keys() & {autograd}), ours)
        op._dispatch_cache.clear()
    try:
        yield
    finally:
        for op, theirs in originals.items():
            op.py_kernels = theirs
            op._dispatch_cache.clear()


def _is_plain_trace(args: Sequence[Any]) -> bool:
    """Subclasses, vmap and forward-mode differentiation have no rules for our operators."""
    return (
        not torch._C._are_functorch_transforms_active()
        and torch.autograd.forward_ad._current_level < 0
        and all(
            type(arg) in (FakeTensor, FunctionalTensor) and arg.device.type == "cpu"
            for arg in args
            if isinstance(arg, Tensor)
        )
    )


# Symbolic sizes


def expression_of(size: torch.SymInt) -> Any:
    return size.node.expr


def is_never_negative(size: Any) -> bool:
    return bool(size.node.shape_env.bound_sympy(size.node.expr).lower >= 0)


def hint_of(size: Any) -> int | None:
    """The value that a size had while tracing, unless it depends on data. Adds no guard."""
    return size if isinstance(size, int) else size.node.hint


# The joint graph


def is_backward(node: fx.Node) -> bool:
    return partitioners._has_tag_is_backward(node) or partitioners._must_be_in_backward(node)


def is_tangent(node: fx.Node) -> bool:
    return node.op == "placeholder" and "tangents" in str(node.target)


def updated_inputs(joint: fx.Graph) -> set[fx.Node]:
    """Those that the forward graph overwrites, and those that AOTAutograd does after it."""
    results = joint.output_node().meta.get("desc", [])
    later = [each.mutated_input for each in results if hasattr(each, "mutated_input")]
    updates = joint.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
    inputs = joint.find_nodes(op="placeholder")
    return {n.all_input_nodes[0] for n in updates} | {
        n for n in inputs if n.meta.get("desc") in later
    }


def is_checkpointed(node: fx.Node) -> bool:
    return partitioners.must_recompute(node)


def must_be_saved(node: fx.Node) -> bool:
    return node.meta.get("recompute") == torch.utils.checkpoint.CheckpointPolicy.MUST_SAVE


def settle_checkpoints(joint: fx.GraphModule) -> None:
    """Mark the values between one checkpointed block and the next as saved."""
    partitioners.cleanup_recompute_tags(joint, is_default_partition=False)


def has_memory_budget(joint: fx.GraphModule) -> bool:
    annotation = partitioners._get_memory_budget_annotation  # type: ignore[attr-defined]
    return torch._functorch.config.activation_memory_budget != 1 or any(
        "memory_budget" in node.meta or annotation(node) is not None for node in joint.graph.nodes
    )


def split_joint(
    joint: fx.GraphModule, tensors: list[fx.Node], sizes: list[fx.Node], forward_outputs: int
) -> tuple[fx.GraphModule, fx.GraphModule]:
    return partitioners._extract_fwd_bwd_modules(
        joint, tensors, sizes, num_fwd_outputs=forward_outputs
    )


general_partition = partitioners.min_cut_rematerialization_partition


def is_getitem(node: fx.Node) -> bool:
    return node.target is operator.getitem


# AOTAutograd


@dataclass(frozen=True)
class PlainInterface:
    """All that AOTAutograd's run-time wrappers would do, for a graph without mutation or alias."""

    input_count: int
    differentiable: tuple[bool, ...]  # for each output
    dynamic_dims: dict[int, set[int]]  # by output
    saved_tensor_count: int


def plain_interface(output_count: int) -> PlainInterface | None:
    """Describe the forward or inference graph being compiled, unless it needs the wrappers."""
    context = torch._guards.TracingContext.try_get()
    meta = context and context.fw_metadata
    if not context or not meta:
        return None
    plain_outputs = (schemas.OutputType.non_alias, schemas.OutputType.unsafe_view_alias)
    if (
        any(info.mutates_data or info.mutates_metadata for info in meta.input_info)
        or any(info.output_type not in plain_outputs for info in meta.output_info)
        or any(info.requires_grad != info.requires_grad_for_backward for info in meta.output_info)
        or meta.grad_enabled_mutation is not None
        or meta.indices_of_inputs_that_requires_grad_with_mutations_in_bw
        or meta.tokens
        or meta.num_backward_tokens
        or meta.num_intermediate_bases
        or meta.num_graphsafe_rng_states
        or meta.num_opaque_objects_saved_for_bw
        or meta.num_tensors_saved_with_no_vc_check
    ):
        return None
    outputs = meta.output_info
    return PlainInterface(
        input_count=len(meta.input_info),
        differentiable=tuple(info.requires_grad for info in outputs),
        dynamic_dims={i: info.dynamic_dims for i, info in enumerate(outputs) if info.dynamic_dims},
        saved_tensor_count=output_count - len(outputs) - (meta.num_symints_saved_for_bw or 0),
    )


def may_skip_wrappers(module: fx.GraphModule, inputs: Sequence[Any]) -> bool:
    """Whether nothing around the graph relies on the callable being AOTAutograd's own."""
    context = torch._guards.TracingContext.try_get()
    plain_types = (Tensor, FakeTensor, torch.nn.Parameter, torch.SymInt)
    return (
        all(type(each) in plain_types for each in inputs)
        and not (context and context.fakify_first_call)
        and not torch._dynamo.config.compiled_autograd
        and not torch._dynamo.compiled_autograd.compiled_autograd_enabled
        and not torch._dynamo.config.caching_precompile
        and not torch._functorch.config.bundled_autograd_cache  # It will be serialised.
        and not torch._C._are_functorch_transforms_active()
        and not runtime_wrappers._should_disable_saved_tensors_hooks()
        and not [*module.parameters(), *module.buffers()]
    )


def omit_overhead_markers() -> None:
    """Dynamo brackets its fetching of a graph's arguments with two calls for the profiler, which
    take several times as long as the fetching. Leave them out of the frame being compiled."""
    if tracer := getattr(symbolic_convert.tls, "current_tx", None):
        patches = contextlib.ExitStack()
        patches.enter_context(torch._dynamo.config.patch(record_runtime_overhead=False))
        tracer.output.add_cleanup_hook(patches.close)


class Cacheable(OutputCode):
    """A compiled graph that AOTAutograd stores in its cache. `start` runs after each load."""

    def __init__(self) -> None:
        super().__init__()
        self.is_specialised = False
        self._boxed_call = True
        self._time_taken_ns = 0  # A cache hit adds it up, and torch leaves it None.

    def start(self) -> None:
        raise NotImplementedError

    def prepare_for_serialization(self) -> None:
        if self.is_specialised:
            raise autograd_cache.BypassAOTAutogradCache("the graph is specialised to a float")

    def post_compile(self, *_: Any, **__: Any) -> None:
        self.start()

    def set_triton_bundle(self, triton_bundle: Any) -> None:
        pass


def with_flat_inputs(module: fx.GraphModule, inputs: Sequence[Any], compiler: Function) -> Function:
    """Compiled autograd passes its tensors inside a list, which AOTAutograd does not take."""
    nested = any(isinstance(each, list | tuple | dict) for each in inputs)
    compiled: Function = (
        flatten_graph_inputs(module, inputs, compiler) if nested else compiler(module, inputs)
    )
    return compiled


def _is_specialised_to_a_float(module: fx.GraphModule) -> bool:
    """Whether tracing has relied on the value of a float argument. The cache keeps the guards on
    integers alone, so it would serve the graph for every other value too."""
    examples = (node.meta.get("example_value") for node in module.graph.nodes)
    floats: list[Any] = [each.node for each in examples if isinstance(each, torch.SymFloat)]
    symbols = {symbol for each in floats for symbol in each._expr.free_symbols}
    guards = floats[0].shape_env.guards if floats else []
    return any(not s.is_integer for guard in guards for s in guard.expr.free_symbols & symbols)


def run_aot_autograd(
    module: fx.GraphModule,
    inputs: Sequence[Any],
    *,
    compile_graph: Callable[[str, fx.GraphModule], Cacheable],
    partition: Function,
    decompositions: dict[Any, Function],
    cache_tag: str,
) -> Function:
    """Trace and compile, or load from the cache. `compile_graph` is told the kind of graph."""

    def cached(kind: str) -> Any:
        def compile_one(graph: fx.GraphModule, _: Any) -> Cacheable:
            # Kiln never overwrites saved tensors. Unless told so, PyTorch refuses retain_graph.
            context = torch._guards.TracingContext.try_get()
            if context and context.fw_metadata:
                context.fw_metadata.bw_donated_idxs = []
            compiled = compile_graph(kind, graph)
            compiled.is_specialised = _is_specialised_to_a_float(module)
            return compiled

        return schemas.SerializableAOTDispatchCompiler(Cacheable, compile_one)

    counters["aot_autograd"]["total"] += 1  # By this, DDP's splitter knows that we used it.
    settings: Any = torch.compiler.config
    with (
        torch._functorch.config.patch(
            bundled_autograd_cache=True,
            force_non_lazy_backward_lowering=True,
            donated_buffer=False,
        ),
        settings.patch(cache_key_tag=settings.cache_key_tag + cache_tag),
    ):
        return aot_module_simplified(
            module,
            inputs,
            fw_compiler=cached("forward"),
            bw_compiler=cached("backward"),
            inference_compiler=cached("inference"),
            partition_fn=partition,
            decompositions=decompositions,
            keep_inference_input_mutations=True,
        )


def autograd_function(forward: Function, backward: Function) -> Function:
    """Like `torch.autograd.Function`'s `apply`, without its Python frames, which serve vmap."""
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type("Kiln", (torch.autograd.Function,), methods)
    function._backward_cls.apply = hidden_from_dynamo(backward)
    apply: Function = super(torch.autograd.Function, function).apply
    return apply


def mark_constant(ctx: Any, outputs: list[Tensor]) -> None:
    """They get no gradient, not even one of zeros."""
    ctx.mark_non_differentiable(*outputs)
    ctx._materialize_non_diff_grads = False


def hidden_from_dynamo(function: _F) -> _F:
    """Dynamo may be watching when a backward pass runs, and must not compile it again."""
    skip = eval_frame._FrameAction.SKIP  # both this frame and those that it calls
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function
