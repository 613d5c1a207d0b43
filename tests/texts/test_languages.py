"""With the real tokenizers, on model-written sentences."""

import pytest
from datasets import Dataset

from trainbook.errors import TrainbookError
from trainbook.texts import choose_encoder

ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
OTHER_SCRIPTS = {
    "Chinese": "外卖送得很慢,饭菜都凉了,不过味道还可以,下次希望骑手能快一点。",
    "Russian": "Посылка пришла поздно, коробка была помята, но чайник работает хорошо.",
    "Thai": "อาหารมาส่งช้ามากและเย็นหมดแล้ว แต่รสชาติยังพอใช้ได้",
    "Korean": "배송이 너무 늦었고 상자가 찌그러졌지만 주전자는 잘 작동합니다.",
    "Hindi": "पार्सल बहुत देर से आया और डिब्बा टूटा हुआ था, लेकिन केतली ठीक चलती है।",
}
LATIN_LETTERS = {
    "German": "Das Paket kam zu spät und der Karton war beschädigt, aber der Wasserkocher funktioniert.",
    "French": "Le colis est arrivé en retard et la boîte était abîmée, mais la bouilloire fonctionne bien.",
    "Spanish": "El paquete llegó tarde y la caja estaba rota, pero la tetera funciona muy bien.",
}


def choice_for(text, may_switch=True, model=ENGLISH):
    return choose_encoder(Dataset.from_dict({"text": [text]}), model, MULTILINGUAL, may_switch)


@pytest.mark.parametrize("language", OTHER_SCRIPTS | LATIN_LETTERS)
def test_another_language_gets_the_multilingual_encoder(language, capsys):
    assert choice_for((OTHER_SCRIPTS | LATIN_LETTERS)[language]) == MULTILINGUAL
    assert "English tokenizer does not fit" in capsys.readouterr().out


@pytest.mark.parametrize(
    "text",
    [
        "The parcel came late and the box was dented, but the kettle works.",
        "lol 😂😂😂 @some_user this is gr8 https://example.com/xk3j2h #mondaymood ❤️",
        "Metformin attenuated hepatic gluconeogenesis and phosphorylation of the kinase in diabetic patients.",
        "4815 1623 42",
    ],
)
def test_english_of_any_kind_keeps_the_english_one(text):
    assert choice_for(text) == ENGLISH


@pytest.mark.parametrize("language", OTHER_SCRIPTS)
def test_a_named_model_that_cannot_read_the_texts_is_refused(language):
    with pytest.raises(TrainbookError, match=f"cannot read these texts.*{MULTILINGUAL}"):
        choice_for(OTHER_SCRIPTS[language], may_switch=False)


def test_a_named_model_that_can_is_kept():
    assert choice_for(LATIN_LETTERS["German"], may_switch=False) == ENGLISH
