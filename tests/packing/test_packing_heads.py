"""What each kind of model and head gets from a packed row, against the stock model's run of each text alone."""

import copy
import pickle

import pytest
import torch
from accelerate.utils import convert_outputs_to_fp32
from torch import nn
from transformers import (
    AutoModel,
    AutoModelForMaskedLM,
    AutoModelForPreTraining,
    AutoModelForSequenceClassification,
    AutoModelForTokenClassification,
    T5Config,
    T5ForConditionalGeneration,
)

from benchmarks.untrained_models import encoder_config
from tests.support.helpers import largest_gap
from trainbook import packing
from trainbook.packing import accept_packed, accept_packed_t5, pack

pytestmark = pytest.mark.offline
every_family = pytest.mark.parametrize("family", ["bert", "roberta", "distilbert"])
TEXTS = [list(range(5, 35)), [40], [50, 9, 70, 11], list(range(99, 82, -1))]
LENGTHS = list(map(len, TEXTS))
PLACES = torch.tensor([40, 3, 33, 0, 50])


@pytest.fixture(params=[False, True], ids=["plain", "filler"])
def filler(request, monkeypatch):
    monkeypatch.setattr("trainbook.packing.encoders.needs_filler", lambda device: request.param)


def build(family, kind=AutoModelForSequenceClassification, **options):
    config = encoder_config(family, vocab_size=100, width=32, layers=2, heads=4)
    config.update({"num_labels": 3, "initializer_range": 0.1} | options)
    torch.manual_seed(0)
    return getattr(kind, "from_config", kind)(config).eval()


def packed_copy(stock):
    packed = copy.deepcopy(stock)
    accept_packed(packed)
    return packed


def alone(model, read, dim=0, **options):
    return torch.cat([read(model(input_ids=torch.tensor([text]), **options)) for text in TEXTS], dim)


def logits(output):
    return output.logits


def assert_same(actual, expected, packed=None, stock=None):
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-5)
    if packed is not None:
        found = []
        for model, values in ((packed, actual), (stock, expected)):
            (values * torch.arange(values.numel()).view(values.shape).cos()).sum().backward()
            found.append({name: each.grad for name, each in model.named_parameters() if each.grad is not None})
        assert largest_gap(*found) < 1e-4 * max(each.abs().max() for each in found[1].values())


def tokens_finished(model, call):
    seen = []
    *_, last_linear = (
        part for name, part in model.base_model.named_modules() if "layer" in name and isinstance(part, nn.Linear)
    )
    with last_linear.register_forward_hook(lambda part, args, output: seen.append(output.shape[:-1].numel())):
        call()
    return seen[0]


class MeanPool(nn.Linear):
    def forward(self, tokens):
        return super().forward(tokens.mean(1))


def pool_by_mean(model):
    torch.manual_seed(1)
    if model.config.model_type == "bert":
        model.bert.pooler = MeanPool(32, 32)
    else:
        model.classifier = MeanPool(32, 3)


@every_family
@pytest.mark.usefixtures("filler")
@pytest.mark.parametrize("kind", [AutoModel, AutoModelForSequenceClassification])
def test_an_encoder_called_directly_gives_every_token(family, kind):
    stock = build(family, kind)
    packed = packed_copy(stock)
    packed(**pack(TEXTS))  # which must leave nothing behind
    output = packed.base_model(**pack(TEXTS))
    assert_same(output.last_hidden_state, alone(stock.base_model, lambda each: each[0], 1), packed, stock)
    if "pooler_output" in output:
        assert_same(output.pooler_output, alone(stock.base_model, lambda each: each.pooler_output))
    as_tuple = packed.base_model(**pack(TEXTS), return_dict=False, output_hidden_states=True)
    assert type(as_tuple) is tuple
    assert {each.shape for each in (as_tuple[0], *as_tuple[-1])} == {(1, sum(LENGTHS), 32)}


@every_family
def test_no_filler_shows_under_bf16(family):
    stock = build(family, AutoModel)
    with torch.autocast("cpu", torch.bfloat16):
        output = packed_copy(stock)(**pack(TEXTS), output_hidden_states=True)
    for index, actual in [*enumerate(output.hidden_states), (-1, output.last_hidden_state)]:
        expected = alone(stock, lambda each, at=index: each.hidden_states[at], 1, output_hidden_states=True)
        torch.testing.assert_close(actual.float(), expected, rtol=0, atol=0.06)


@pytest.mark.usefixtures("filler")
@pytest.mark.parametrize(
    ("family", "kind"),
    [(family, AutoModelForTokenClassification) for family in ("bert", "roberta", "distilbert")]
    + [(family, AutoModelForMaskedLM) for family in ("roberta", "distilbert")],
)
def test_heads_that_read_every_token_get_them(family, kind):
    stock = build(family, kind)
    packed, expected = packed_copy(stock), alone(stock, logits, 1)
    assert_same(packed(**pack(TEXTS)).logits, expected, packed, stock)
    if kind is AutoModelForMaskedLM:
        assert_same(packed(**pack(TEXTS), predict_at=PLACES).logits, expected[0, PLACES])


@every_family
@pytest.mark.usefixtures("filler")
@pytest.mark.parametrize("by_config", [False, True])
def test_a_classifier_asked_for_hidden_states_gives_them_whole(family, by_config):
    stock = build(family, output_hidden_states=by_config)
    packed, options = packed_copy(stock), {} if by_config else {"output_hidden_states": True}
    output = packed(**pack(TEXTS), **options)
    assert_same(output.logits, alone(stock, logits), packed, stock)
    expected = alone(stock, lambda each: torch.cat(each.hidden_states), 1, **options)
    assert_same(torch.cat(output.hidden_states), expected)


@pytest.mark.usefixtures("filler")
@pytest.mark.parametrize("family", ["bert", "roberta"])
@pytest.mark.parametrize("when", ["before", "after"])
def test_a_replaced_pooler_or_head_gets_each_examples_own_tokens(family, when):
    stock = build(family)
    packed = packed_copy(stock)
    pool_by_mean(stock)
    if when == "before":
        packed = packed_copy(stock)
    else:
        packed(**pack(TEXTS))
        pool_by_mean(packed)
    expected = alone(stock, logits)
    assert_same(packed(**pack(TEXTS)).logits, expected, packed, stock)
    assert_same(packed(**pack(TEXTS[:1])).logits, expected[:1])
    assert_same(alone(packed, logits), expected)


def test_a_pooler_that_keeps_the_tokens_gives_the_row_and_one_that_gives_no_row_is_refused():
    packed = packed_copy(build("bert", AutoModel))
    packed.pooler = nn.Identity()
    output = packed(**pack(TEXTS))
    assert output.pooler_output.shape == (1, sum(LENGTHS), 32)
    packed.pooler = nn.Flatten(0)
    with pytest.raises(ValueError, match="Flatten must return a row for each example"):
        packed(**pack(TEXTS))


@every_family
@pytest.mark.usefixtures("filler")
def test_a_subclass_gets_every_token_in_its_own_forward_and_right_logits_from_the_stock_one(family):
    class Both(type(build(family))):
        # As in a notebook, where transformers cannot read the class's source.
        _can_set_attn_implementation_cached_value = False

        def forward(self, **inputs):
            tokens = self.base_model(**inputs).last_hidden_state
            means = torch.cat([each.mean(1) for each in tokens.split(inputs.get("lengths", 512), 1)])
            return torch.cat([means, super().forward(**inputs).logits], 1)

    stock = build(family, Both)
    packed = packed_copy(stock)
    assert_same(packed(**pack(TEXTS)), alone(stock, lambda each: each), packed, stock)


@pytest.mark.usefixtures("filler")
@pytest.mark.parametrize("case", ["hidden states", "pooler", "word head", "own forward"])
def test_predict_at_works_however_the_row_is_read(case):
    stock = build("bert", AutoModelForPreTraining, output_hidden_states=case == "hidden states")
    packed = packed_copy(stock)
    for model in (stock, packed):
        if case == "pooler":
            pool_by_mean(model)
        if case == "word head":
            torch.manual_seed(1)
            model.cls.predictions = nn.Linear(32, 100)
    inputs = pack(TEXTS) | {"predict_at": PLACES}
    if case == "own forward":
        row, pooled = packed.bert(**inputs)[:2]
        assert row.shape == (1, sum(LENGTHS), 32)
        words, pairs = packed.cls(row, pooled)
    else:
        words, pairs, *states = packed(**inputs).to_tuple()
        assert all(each[-1].shape == (1, sum(LENGTHS), 32) for each in states)
    assert_same(pairs, alone(stock, lambda each: each[1]))
    assert_same(words, alone(stock, lambda each: each[0], 1)[0, PLACES], packed, stock)


@every_family
def test_stock_classifiers_still_finish_only_the_first_tokens(family):
    packed = packed_copy(build(family))
    assert tokens_finished(packed, lambda: packed(**pack(TEXTS))) == len(TEXTS)
    if family != "roberta":
        packed.classifier = nn.Sequential(nn.Linear(32, 8), nn.Linear(8, 3))
    packed.forward = convert_outputs_to_fp32(packed.forward)  # as Trainer does in mixed precision
    assert tokens_finished(packed, lambda: packed(**pack(TEXTS))) == len(TEXTS)


@pytest.mark.parametrize("kind", [AutoModelForPreTraining, AutoModelForMaskedLM])
def test_pretraining_still_finishes_only_the_first_tokens_and_the_targets(kind):
    packed = packed_copy(build("bert", kind))
    assert tokens_finished(packed, lambda: packed(**pack(TEXTS), predict_at=PLACES)) == len(TEXTS) + len(PLACES)


def test_layers_may_be_dropped_afterwards():
    stock = build("distilbert")
    packed = packed_copy(stock)
    for model in (stock, packed):
        del model.distilbert.transformer.layer[-1]
    assert_same(packed(**pack(TEXTS)).logits, alone(stock, logits))


@every_family
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_reruns_each_of_several_calls_as_it_was_made(family, reentrant):
    found = []
    for checkpointing in (False, True):
        packed = packed_copy(build(family)).train()
        if checkpointing:
            packed.activation_checkpointing_enable({"use_reentrant": reentrant})
        torch.manual_seed(1)
        outputs = packed(**pack(TEXTS)), packed.base_model(**pack(TEXTS[1:])), packed(**pack(TEXTS[2:]))
        sum(output[0].sin().mean() for output in outputs).backward()
        found.append({name: weight.grad for name, weight in packed.named_parameters()})
    assert largest_gap(*found) < 1e-6


@every_family
@pytest.mark.usefixtures("filler")
def test_a_module_that_holds_models_may_be_accepted_and_more_than_once(family):
    stock = nn.ModuleDict({"classifier": build(family), "encoder": build(family, AutoModel)})
    packed = packed_copy(stock)
    accept_packed(packed)
    accept_packed(packed.classifier)
    for each in (packed, pickle.loads(pickle.dumps(packed))):
        assert all(map(packing.is_packed, each.values()))
        assert_same(each.classifier(**pack(TEXTS)).logits, alone(stock.classifier, logits))
        assert_same(each.encoder(**pack(TEXTS))[0], alone(stock.encoder, lambda output: output[0], 1))
    with pytest.raises(ValueError, match="Linear, which holds no BERT"):
        accept_packed(nn.Linear(2, 2))


def test_attention_that_was_changed_afterwards_is_refused_until_accepted_again():
    stock = build("bert")
    packed = packed_copy(stock)
    packed.set_attn_implementation("sdpa")
    with pytest.raises(ValueError, match="Call accept_packed again"):
        packed(**pack(TEXTS))
    accept_packed(packed)
    assert_same(packed(**pack(TEXTS)).logits, alone(stock, logits))


def test_is_packed_is_not_fooled_by_a_shared_config(tmp_path):
    model = build("bert")
    assert not packing.is_packed(model)
    accept_packed(model)
    model.save_pretrained(tmp_path)
    sibling, reloaded = type(model)(model.config), type(model).from_pretrained(tmp_path, config=model.config)
    assert sibling.config is model.config
    assert [packing.is_packed(each) for each in (model, sibling, reloaded)] == [True, False, False]
    accept_packed(reloaded)
    assert_same(reloaded(**pack(TEXTS)).logits, model(**pack(TEXTS)).logits)


def test_a_t5_is_marked_and_may_be_accepted_twice():
    model = T5ForConditionalGeneration(T5Config(vocab_size=100, d_model=16, d_kv=8, d_ff=16, num_layers=1))
    accept_packed_t5(model)
    accept_packed_t5(model)
    targets = {"decoder_input_ids": torch.arange(12)[None], "target_lengths": [[3]] * len(TEXTS)}
    with torch.autocast("cpu", torch.bfloat16):
        assert model(**pack(TEXTS), **targets).logits.shape == (1, 12, 100)
    assert packing.is_packed(model)
    assert not packing.is_packed(T5ForConditionalGeneration(model.config))


def test_a_last_layer_whose_hook_is_skipped_as_torch_compile_does_is_refused():
    packed = packed_copy(build("bert"))
    packed.bert.encoder.layer[-1].attention.output._forward_pre_hooks.clear()
    with pytest.raises(ValueError, match="hooks did not run"):
        packed(**pack(TEXTS))
