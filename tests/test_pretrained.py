import shutil
from contextlib import nullcontext

import huggingface_hub
import pytest
import torch
from torch import nn
from transformers import AutoModelForSequenceClassification as Classifier
from transformers import AutoTokenizer

from trainbook.errors import TrainbookError
from trainbook.pretrained import load_config, load_model, load_tokenizer

pytestmark = pytest.mark.offline


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert"])
def test_a_dropout_of_zero_turns_all_of_it_off(family, tiny_encoder):
    folder = str(tiny_encoder(family))
    model = load_model(Classifier, folder, load_config(folder, dropout=0))
    assert {module.p for module in model.modules() if isinstance(module, nn.Dropout)} == {0}


def test_a_model_trains_without_kernels_from_the_hub(tiny_bert, device):
    model = load_model(Classifier, str(tiny_bert), load_config(str(tiny_bert)))
    assert not model.to(device).train().use_kernels


def test_the_tokenizer_stops_where_robertas_positions_do(tiny_encoder):
    folder = str(tiny_encoder("roberta"))
    ids = load_tokenizer(folder)("food " * 600, truncation=True, return_tensors="pt")["input_ids"]
    assert ids.shape == (1, 510)
    assert load_model(Classifier, folder, load_config(folder))(input_ids=ids).logits.isfinite().all()


def test_a_half_precision_classifier_with_other_classes_loads_in_fp32_with_a_new_head(tiny_bert):
    Classifier.from_pretrained(tiny_bert, num_labels=2).half().save_pretrained("earlier")
    model = load_model(Classifier, "earlier", load_config("earlier", id2label=dict(enumerate("abc"))))
    assert (model.dtype, model.classifier.out_features) == (torch.float32, 3)


def test_a_class_keeps_its_row_of_the_head_however_its_number_is_spelt(tiny_bert):
    earlier = Classifier.from_pretrained(tiny_bert, id2label={0: "5.0", 1: "4.0"})
    earlier.save_pretrained("earlier")
    model = load_model(Classifier, "earlier", load_config("earlier", id2label={0: "4", 1: "5"}))
    assert torch.equal(model.classifier.weight, earlier.classifier.weight.flip(0))


def test_a_model_that_cannot_be_had_is_refused_with_the_fix(monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(TrainbookError, match=r"Cannot load model someone/bert.*Check the id"):
        load_tokenizer("someone/bert")
    with pytest.raises(TrainbookError, match=r"\./mine is not a folder"):
        load_tokenizer("./mine")


def test_a_folder_that_lacks_its_tokenizer_or_weights_is_refused(tiny_bert, tmp_path):
    shutil.copy(tiny_bert / "config.json", tmp_path)
    with pytest.raises(TrainbookError, match="tokenizer"):
        load_tokenizer(str(tmp_path))
    with pytest.raises(TrainbookError, match="save_pretrained"):
        load_model(Classifier, str(tmp_path), load_config(str(tmp_path)))
    with pytest.raises(TrainbookError, match="lacks 16 of the weights"):
        load_model(Classifier, str(tiny_bert), load_config(str(tiny_bert), num_hidden_layers=3))


@pytest.mark.parametrize("special", [False, True])
def test_a_token_without_an_embedding_is_refused_and_the_fix_works(tiny_bert, special):
    model, tokenizer = Classifier.from_pretrained(tiny_bert), AutoTokenizer.from_pretrained(tiny_bert)
    model.resize_token_embeddings(size := len(tokenizer))
    tokenizer.add_tokens(["[DISH]"], special_tokens=special)
    model.save_pretrained("grown")
    tokenizer.save_pretrained("grown")
    with pytest.raises(TrainbookError, match=rf"{size:,} embeddings .*'\[DISH\]'.*embeddings\({size + 1}\)"):
        load_tokenizer("grown")
    model.resize_token_embeddings(size + 1)
    model.save_pretrained("grown")
    assert model(**load_tokenizer("grown")("a [DISH]", return_tensors="pt")).logits.isfinite().all()


@pytest.mark.parametrize(
    ("tokens", "works"),
    [
        ({"mask_token": "<hidden>"}, True),
        ({"extra_special_tokens": ["<unk>NOTUSED", "<extra_id_0>"]}, True),
        ({"pad_token": "<filler>"}, False),
    ],
)
def test_a_token_that_no_text_leads_to_needs_no_embedding(tiny_bert, tokens, works):
    tokenizer = AutoTokenizer.from_pretrained(tiny_bert)
    load_config(str(tiny_bert), vocab_size=len(tokenizer)).save_pretrained("spare")
    assert tokenizer.add_special_tokens(tokens)
    tokenizer.save_pretrained("spare")
    with nullcontext() if works else pytest.raises(TrainbookError, match="cannot read '<filler>'"):
        assert len(load_tokenizer("spare")) > load_config("spare").vocab_size
