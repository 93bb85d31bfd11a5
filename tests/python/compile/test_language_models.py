"""Graph mode's rewrites for decoders: attention, the output loss, and results without gradients."""

import copy
import math
import warnings

import pytest
import torch
import torch.nn.functional as F
from command_line import run
from oracle import (
    assert_close,
    check_compiled,
    clear_stats,
    compiled,
    copy_as,
    evaluate,
    kernel_values,
    leaf,
    missed,
)
from torch import nn
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import aoe
from aoe._compile import output_loss

pytestmark = pytest.mark.usefixtures("graph_mode")

CLASSES = 37


@pytest.fixture(autouse=True)
def _small_vocabularies(monkeypatch):
    monkeypatch.setattr(output_loss, "MIN_CLASSES", CLASSES)


@pytest.fixture
def traced(monkeypatch):
    """The names of the operators in the graphs that are compiled."""
    from aoe._compile import backend

    names = set()

    def note(graph, make=backend.CompiledGraph):
        names.update(call.name for call in graph.instructions)
        return make(graph)

    monkeypatch.setattr(backend, "CompiledGraph", note)
    aoe.set_context(load_compile_cache=False)
    return names


def tiny_llama(**options):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    return LlamaForCausalLM(
        LlamaConfig(vocab_size=CLASSES, **sizes, **heads, use_cache=False, **options)
    )


def padded_batch(tokens):
    mask = torch.arange(tokens) < torch.tensor([[tokens], [5], [9]])
    ids = torch.randint(CLASSES, mask.shape)
    ids[0, 1] = 3
    return {"input_ids": ids, "attention_mask": mask.long(), "labels": ids.where(mask, -100)}


def check_llama(model, forward, tokens):
    batch, exact = padded_batch(tokens), copy.deepcopy(model).double()
    for tensor in batch.values():
        torch._dynamo.maybe_mark_dynamic(tensor, 1)
    results = []
    for module, call in ((model, forward), (exact, exact)):
        output = call(**batch)
        weights = [weight for weight in module.parameters() if weight.requires_grad]
        results.append([output.loss, output.logits, *torch.autograd.grad(output.loss, weights)])
    for ours, theirs in zip(*results, strict=True):
        assert_close(ours.detach(), theirs.detach().double())


def test_a_decoder_trains_on_fused_kernels_at_any_length(traced, tmp_path):
    aoe.set_context(save_graphs=True, save_graphs_path=tmp_path)
    model = tiny_llama(tie_word_embeddings=True, pad_token_id=3)
    forward = torch.compile(model, backend="aoe")
    check_llama(model, forward, 19)
    keys = kernel_values("key")
    check_llama(model, forward, 21)
    assert kernel_values("key") == keys
    assert {"aoe.linear_cross_entropy.default", "_add_rows"} <= traced
    assert not any("attention" in name or "mm" in name for name in missed())
    listings = {
        name: "".join(p.read_text() for p in tmp_path.glob(f"*-{name}/region-*/kernels.txt"))
        for name in ("forward", "backward")
    }
    # Keys and values keep their two heads, and the logits' gradient is neither filled nor used.
    assert all("8x2x32x8" in text for text in listings.values())
    assert f"x{CLASSES} " not in listings["backward"].replace("\n", " ")
    for text in listings.values():
        rotations = [kernel for kernel in text.split("# kernel-") if "= neg(" in kernel]
        assert rotations
        assert all(kernel.count("= mul(") == 4 for kernel in rotations)


@pytest.mark.slow
@pytest.mark.parametrize("reentrant", [False, True])
@torch._dynamo.config.patch(skip_fwd_side_effects_in_bwd_under_checkpoint=True)
def test_a_decoder_with_checkpoints_and_frozen_weights(reentrant):
    model = tiny_llama()
    for name, weight in model.named_parameters():
        weight.requires_grad_("q_proj" in name or "embed" in name)
    exact, batch = copy.deepcopy(model).double(), padded_batch(19)
    with warnings.catch_warnings():  # Later releases give it another name.
        warnings.simplefilter("ignore", FutureWarning)
        model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    for forward in (compiled(model), exact):
        forward(**batch).loss.backward()
    for ours, theirs in zip(model.parameters(), exact.parameters(), strict=True):
        assert (ours.grad is None) == (theirs.grad is None)
        if ours.grad is not None:
            assert_close(ours.grad, theirs.grad)
    assert any(key.startswith("attention_grad") for key in kernel_values("key"))


@pytest.mark.slow
def test_a_dump_of_a_decoder_races_all_of_its_step(graphs, tmp_path):
    model = tiny_llama(attention_dropout=0.1)
    forward = torch.compile(model, backend="aoe", dynamic=True)
    with aoe.dump(graphs):
        forward(**padded_batch(19)).loss.backward()
    run("--dump_path", graphs, "--max_trials=1", "--report", tmp_path / "report.json")
    assert '"aoe.' not in (tmp_path / "report.json").read_text()
    torch.compiler.reset()
    clear_stats()
    torch.compile(model, backend="aoe", dynamic=True)(**padded_batch(20)).loss.backward()
    assert kernel_values("source") <= {"exact"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "options"),
    [("mistral", {"sliding_window": 4}), ("qwen3", {}), ("gemma", {}), ("phi", {})],
)
def test_other_families_of_decoders(traced, family, options):
    from transformers import AutoConfig, AutoModelForCausalLM

    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "head_dim": 8}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = AutoConfig.for_model(
        family, vocab_size=CLASSES, use_cache=False, **sizes, **heads, **options
    )
    model = AutoModelForCausalLM.from_config(config)
    check_llama(model, torch.compile(model, backend="aoe"), 19)
    assert "aoe.linear_cross_entropy.default" in traced


def test_a_norm_and_a_gated_activation_save_only_their_inputs():
    def block(x, scale, gate, up, down):
        normed = scale * (x * x.square().mean(-1, keepdim=True).rsqrt())
        return F.linear(F.silu(F.linear(normed, gate)) * F.linear(normed, up), down)

    inputs = leaf(3, 5, 8), leaf(8), leaf(12, 8), leaf(12, 8), leaf(8, 12)
    check_compiled(block, *inputs)
    saved = compiled(block)(*inputs).grad_fn.saved_tensors
    widths = [tensor.numel() // 15 for tensor in saved if tensor.numel() % 15 == 0]
    assert sorted(width for width in widths if width > 1) == [8, 12, 12]


def test_checkpointed_blocks_are_recomputed_one_at_a_time(tmp_path):
    aoe.set_context(save_graphs=True, save_graphs_path=tmp_path)

    def blocks(x, *weights):
        for weight in weights:
            # The gradient of `flip` stays with PyTorch, so each block has a region of its own.
            x = checkpoint(lambda x, w: (x @ w).tanh(), x, weight, use_reentrant=False).flip(0)
        return x

    check_compiled(blocks, leaf(5, 6), *(leaf(6, 6) for _ in range(3)))
    regions = [path.read_text() for path in tmp_path.glob("*-backward/region-*/00-input.txt")]
    assert [text.count("= tanh(") for text in regions] == [1, 1, 1]


def head_loss(x, weight, bias, target, **options):
    logits = F.linear(x, weight, bias)
    return F.cross_entropy(logits[..., :-1, :].flatten(0, 1), target.flatten(), **options), logits


@pytest.mark.parametrize(
    ("tokens", "returns_logits", "options"),
    [(1100, False, {"ignore_index": 3}), (600, True, {"reduction": "sum"})],
)
def test_the_output_loss_goes_through_its_logits_in_chunks(traced, tokens, returns_logits, options):
    target = torch.randint(CLASSES, (1, tokens - 1))
    target[0, ::7] = options.get("ignore_index", -100)
    inputs = leaf(1, tokens, 8), leaf(CLASSES, 8), leaf(CLASSES), target
    check_compiled(lambda *given: head_loss(*given, **options)[: 1 + returns_logits], *inputs)
    assert "aoe.linear_cross_entropy.default" in traced
    assert missed() <= {"_check_classes"}


def test_the_output_loss_with_odd_targets_and_with_a_gradient_for_its_logits(traced):
    forward = compiled(head_loss)
    x, weight, target = leaf(2, 4, 8), leaf(CLASSES, 8), torch.randint(CLASSES, (2, 3))
    uses = [lambda loss, logits: 3 * loss + logits.square().sum(), lambda _, logits: logits.sum()]
    cases = [(target, use) for use in uses] + [(target * 0 - 100, lambda loss, _: loss)]
    for on_pytorch in (False, True):
        aoe.set_context(precompile_only=on_pytorch)
        for labels, use in cases:
            ours, exact = (
                evaluate(
                    lambda *given, f=f, use=use: use(*f(*given)),
                    [copy_as(one, dtype) for one in (x, weight, None, labels)],
                )
                for f, dtype in ((forward, torch.float32), (head_loss, torch.float64))
            )
            for actual, expected in zip(ours, exact, strict=True):
                assert_close(actual, expected)
        with pytest.raises(IndexError, match="out of bounds"):
            forward(x, weight, None, target + CLASSES)
    assert "aoe.linear_cross_entropy.default" in traced


def changed_in_place(x, weight, target):
    logits = F.linear(x, weight)
    logits[:, 0] = -3
    return F.cross_entropy(logits, target)


def with_penalty(x, weight, target):
    loss = F.cross_entropy(F.linear(x, weight), target)
    return loss + torch.autograd.grad(loss, x, create_graph=True)[0].square().sum()


def in_forward_mode(x, weight, target):
    with forward_ad.dual_level():
        logits = F.linear(forward_ad.make_dual(x, torch.ones_like(x)), weight)
        loss, slope = forward_ad.unpack_dual(F.cross_entropy(logits, target))
    return loss, slope.detach()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
@pytest.mark.parametrize("loss", [with_penalty, in_forward_mode])
def test_a_loss_that_the_graph_differentiates_is_not_fused(loss):
    with torch._dynamo.config.patch(trace_autograd_ops=True):
        check_compiled(loss, leaf(4, 8), leaf(CLASSES, 8), torch.tensor([0, 1, 5, 2]))


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
def test_a_loss_over_rows_that_a_mask_selects():
    def loss(x, weight, target):
        return F.cross_entropy(F.linear(x[target > 0], weight), target[target > 0])

    check_compiled(loss, leaf(4, 8), leaf(CLASSES, 8), torch.tensor([0, 1, 5, 2]))


@pytest.mark.parametrize(
    "loss",
    [
        changed_in_place,
        lambda x, w, target: F.cross_entropy(F.linear(x, w), target, label_smoothing=0.1),
        lambda x, w, target: F.cross_entropy(F.linear(x, w)[:, 1:], target),
        lambda x, w, target: F.cross_entropy(y := F.linear(x, w), target) + y.square().mean(),
    ],
)
def test_other_losses_are_not_fused(traced, loss):
    aoe.set_context(precompile_only=loss is not changed_in_place)
    check_compiled(loss, leaf(4, 8), leaf(CLASSES, 8), torch.tensor([0, 1, 5, 2]))
    assert "aoe.linear_cross_entropy.default" not in traced


@pytest.mark.parametrize("causal", [False, True])
def test_attention_drops_the_same_weights_in_its_gradient_and_on_pytorch(traced, causal):
    tokens, rate = 24, 0.25
    # One query sees nothing, and one has only the lowest float, which makes its weights equal.
    mask = torch.randn(tokens, tokens)
    mask[0], mask[1] = -math.inf, torch.finfo().min
    mask = None if causal else mask

    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, mask, rate, causal, enable_gqa=True)

    forward = compiled(attend)

    def seeded(*inputs):
        torch.manual_seed(5)
        return forward(*inputs)

    def weights_of(q, k):
        scores = q @ k.repeat_interleave(2, 1).mT / math.sqrt(tokens)
        later = torch.full((tokens, tokens), -math.inf).triu(1)
        return torch._safe_softmax(scores + (later if causal else mask), -1)

    inputs = leaf(2, 4, tokens, tokens), leaf(2, 2, tokens, tokens), leaf(2, 2, tokens, tokens)
    identity = torch.eye(tokens).repeat(2, 2, 1, 1).requires_grad_()
    kept = seeded(*inputs[:2], identity) != 0
    visible = weights_of(*inputs[:2]) != 0
    assert float(kept[visible].float().mean()) == pytest.approx(1 - rate, abs=0.04)
    assert not torch.equal(kept[0, 0], kept[1, 3])

    def exactly(q, k, v):
        return weights_of(q, k) * kept / (1 - rate) @ v.repeat_interleave(2, 1)

    expected = evaluate(exactly, [copy_as(x, torch.float64) for x in inputs])
    assert "aoe.attention.default" in traced
    assert not missed()
    for on_pytorch in (False, True):
        aoe.set_context(precompile_only=on_pytorch)
        for ours, exact in zip(evaluate(seeded, inputs), expected, strict=True):
            assert_close(ours, exact)


@pytest.mark.slow
@pytest.mark.parametrize("autocast", [False, True])
def test_a_checkpointed_attention_layer_repeats_its_dropout(autocast):
    layer, x = nn.MultiheadAttention(16, 2, dropout=0.5, bias=False), leaf(9, 3, 16)

    def attend(v):
        return layer(x.detach(), x.detach(), v, need_weights=False)[0]

    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        y = compiled(lambda v: checkpoint(attend, v, use_reentrant=False))(x)
    # With one mask, the result is linear in the values.
    (gradient,) = torch.autograd.grad(y.float().square().sum() / 2, x)
    assert float((gradient * x.detach()).sum()) == pytest.approx(
        float(y.detach().float().square().sum()), rel=0.03 if autocast else 1e-4
    )
    assert any(key.startswith("attention_grad") for key in kernel_values("key"))


def test_a_learned_bias_keeps_its_dropout_under_a_reentrant_checkpoint():
    q, v, bias = leaf(2, 2, 5, 8), leaf(2, 2, 5, 8), leaf(5, 5)

    @compiled
    def attend(v):  # Only the first run, in which the mask needs no gradient, is fused.
        return F.dropout(F.scaled_dot_product_attention(q, q, v, bias * 2, 0.5), 0.25)

    y = checkpoint(attend, v, use_reentrant=True)
    (y.square().sum() / 2).backward()
    # With the same masks, the result is linear in the values.
    assert_close((v.grad * v).sum().detach(), y.detach().double().square().sum())


def test_heads_that_are_repeated_without_a_gradient_get_none():
    def attend(q, k):
        with torch.no_grad():
            repeated = k.repeat_interleave(2, 1)
        return F.scaled_dot_product_attention(q, repeated, repeated) + k.sum()

    check_compiled(attend, leaf(2, 4, 5, 8), leaf(2, 2, 5, 8))


def test_heads_that_are_repeated_in_another_order_are_not_shared():
    def attend(q, k):
        tiled = k.unsqueeze(1).expand(2, 2, 2, 5, 8).reshape(2, 4, 5, 8)
        return F.scaled_dot_product_attention(q, tiled, k.repeat_interleave(2, 1))

    check_compiled(attend, leaf(2, 4, 5, 8), leaf(2, 2, 5, 8))


def test_any_of_a_graphs_results_may_lack_a_gradient():
    def heads(x, w):
        hidden = x.tanh()
        return hidden.sum(), (hidden @ w).T, hidden.log()  # The last is NaN in places.

    forward = torch.compile(heads, backend="aoe", dynamic=True)
    for rows, used in ((5, [0]), (6, [1]), (7, [0, 1])):
        x, w = leaf(rows, 4), leaf(4, 3)
        ours, exact = (
            torch.autograd.grad(
                sum(f(*given)[i].square().sum() for i in used), given, materialize_grads=True
            )
            for f, given in (
                (forward, (x, w)),
                (heads, (copy_as(x, torch.float64), copy_as(w, torch.float64))),
            )
        )
        assert_close(ours[1], exact[1])
        assert_close(ours[0], exact[0])


@torch._dynamo.config.patch(compiled_autograd=True)
def test_compiled_autograd_gets_a_gradient_for_each_result():
    x = leaf(5)

    @compiled
    def step(x):
        used, unused = x.sin().sum(), x.cos()
        used.backward()
        return unused

    step(x)
    assert_close(x.grad, x.detach().double().cos())


def test_compiled_autograd_may_start_after_the_forward_pass():
    x = leaf(5)
    used, _ = compiled(lambda x: (x.sin().sum(), x.cos()))(x)
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        used.backward()
    assert_close(x.grad, x.detach().double().cos())


def test_a_gradient_may_be_a_symbolic_zero():
    x, forward = leaf(5), compiled(torch.sin)
    forward(x).sum().backward()
    forward(x).sgn().sum().backward()
    assert_close(x.grad, x.detach().double().cos())


@pytest.mark.parametrize("size", [6, 7])
def test_shifted_windows_and_merged_patches(size):
    def shift_and_merge(x):
        x = torch.roll(x, (-3, 9), (1, 2))
        return x[:, 0:6:2, 1::2] * x[:, 1::2, 2::2][:, :, :1] + x[:, 3::5, :3]

    check_compiled(shift_and_merge, leaf(2, size, size, 5))
    assert not missed()
