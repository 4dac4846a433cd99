"""Models from `transformers` match eager mode in outputs and gradients, with nothing left to PyTorch."""

import copy

import pytest

import opweave as ow

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.slow

VOCABULARY = 50
SIZES = {"hidden_size": 32, "num_attention_heads": 4, "num_hidden_layers": 2, "intermediate_size": 48}
TEXT = {**SIZES, "vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
PAIRED = {
    **{
        f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in [("layers", 1), ("ffn_dim", 48)]
    },
    "encoder_attention_heads": 4,
    "decoder_attention_heads": 4,
    "d_model": 32,
    "vocab_size": VOCABULARY,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "decoder_start_token_id": 1,
}


def text(length=9):
    """Three sentences, of which two are padded."""
    mask = torch.arange(length) < torch.tensor([[length], [length - 2], [3]])
    tokens = torch.randint(3, VOCABULARY, (3, length)) * mask
    return {"input_ids": tokens, "attention_mask": mask.long(), "labels": tokens.masked_fill(~mask, -100)}


def images():
    return {"pixel_values": torch.randn(2, 3, 16, 16), "labels": torch.tensor([1, 0])}


def speech():
    return {"input_features": torch.randn(3, 8, 40), "labels": text()["labels"]}


MODELS = {
    "GPT2LMHeadModel": (TEXT, text),
    "BertForMaskedLM": (TEXT, text),
    "ViTForImageClassification": ({**SIZES, "image_size": 16, "patch_size": 4}, images),
    "WhisperForConditionalGeneration": ({**PAIRED, "num_mel_bins": 8, "max_source_positions": 20}, speech),
    "LlamaForCausalLM": ({**TEXT, "num_key_value_heads": 2}, text),
    "MixtralForCausalLM": ({**TEXT, "num_key_value_heads": 2, "num_local_experts": 4}, text),
    "T5ForConditionalGeneration": (
        {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1, "vocab_size": VOCABULARY}
        | {"decoder_start_token_id": 0},
        text,
    ),
    "BloomForCausalLM": (TEXT, text),
    "SwinForImageClassification": (
        {
            "image_size": 16,
            "patch_size": 2,
            "embed_dim": 8,
            "depths": [2],
            "num_heads": [2],
            "window_size": 4,
        },
        images,
    ),
}


def built(name, **settings):
    torch._dynamo.reset()
    torch.manual_seed(0)
    kind = getattr(transformers, name)
    return kind(kind.config_class(**{**MODELS[name][0], **settings}))


def observed(model, inputs):
    model.zero_grad()
    output = model(**inputs)
    output.loss.backward()
    return [output.logits, output.loss, *(weight.grad for weight in model.parameters())]


def assert_like_eager(model, *calls):
    compiled = torch.compile(copy.deepcopy(model), backend="opweave")
    for inputs in calls:
        with ow.torch.fallbacks() as left:
            found = observed(compiled, inputs)
        assert not left, list(map(str, left))
        torch.testing.assert_close(found, observed(model, inputs), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_outputs_and_gradients(name):
    assert_like_eager(built(name).eval(), MODELS[name][1]())


def test_training_at_lengths_that_vary():
    model = built("BertForMaskedLM", hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    assert_like_eager(model.train(), text(9), text(12), text(7))


def test_dropout_with_pytorchs_own_draws():
    model, inputs = built("GPT2LMHeadModel", num_hidden_layers=1).train(), text()
    compiled = torch.compile(copy.deepcopy(model), backend="opweave", options={"eager_random": True})
    results = []
    for each in (compiled, model):
        torch.manual_seed(1)
        with ow.torch.fallbacks():
            results.append(observed(each, inputs))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)


def test_a_cache_of_keys_and_values_that_grows():
    model, tokens = built("GPT2LMHeadModel").eval(), text(12)["input_ids"][:1]
    compiled, cache = torch.compile(model, backend="opweave"), None
    with torch.no_grad(), ow.torch.fallbacks() as left:
        wanted = model(tokens).logits
        for start, stop in [(0, 4), *((n, n + 1) for n in range(4, 12))]:
            output = compiled(tokens[:, start:stop], past_key_values=cache, use_cache=True)
            torch.testing.assert_close(output.logits, wanted[:, start:stop])
            cache = output.past_key_values
    assert not left, list(map(str, left))


@pytest.mark.parametrize("name", ["LlamaForCausalLM", "MixtralForCausalLM"])
def test_an_imported_model_takes_a_batch_of_one_token(name):
    model, tokens = built(name, use_cache=False, num_hidden_layers=1).eval(), text()["input_ids"]
    function = ow.from_torch(model, (tokens,), shapes={"input_ids": ("batch", "length")})
    for few in (tokens[:1, :5], tokens[:1, :1]):
        found = torch.tensor(function(few.numpy()).logits)
        torch.testing.assert_close(found, model(few).logits, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("ends", [[0, 200, 200, 203], [1, 2, 100, 150]])
def test_experts_with_no_rows_or_many(ends):
    pytest.importorskip("transformers.integrations.moe")
    sources = [torch.randn(shape, requires_grad=True) for shape in [(203, 5), (4, 5, 7)]]
    product, dy = torch.ops.transformers.grouped_mm_fallback, torch.randn(203, 7)
    results = []
    for function in (torch.compile(product, backend="opweave", options={"fallback": False}), product):
        y = function(*sources, torch.tensor(ends, dtype=torch.int32))
        results.append([y, *torch.autograd.grad(y, sources, dy)])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)
