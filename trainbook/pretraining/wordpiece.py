"""A cased WordPiece tokenizer, trained so that the same text always gives the same vocabulary."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

from trainbook.progress import say
from trainbook.readers import Corpus
from trainbook.storage.cache import cached_folder
from trainbook.storage.files import read_json, write_json

SPECIAL_TOKENS = {f"{name.lower()}_token": f"[{name}]" for name in ("PAD", "UNK", "CLS", "SEP", "MASK")}
# The trainer holds every distinct word in memory, and more text than this changes only the rarest pieces.
MOST_CHARACTERS_SAMPLED = 50_000_000
_SPECIAL_TEXT = re.compile("|".join(map(re.escape, SPECIAL_TOKENS.values())))


def train_wordpiece(corpus: Corpus, vocab_size: int, longest: int) -> PreTrainedTokenizerFast:
    """From the training text alone. A small corpus may not fill `vocab_size`."""
    folder = cached_folder(
        "wordpiece-1",
        [corpus.fingerprint, vocab_size],
        lambda draft: write_json(draft / "pieces.json", {"pieces": learn_pieces(_sample(corpus), vocab_size)}),
    )
    # Not a BertTokenizer, which would forget on loading that it composes accents.
    return PreTrainedTokenizerFast(
        tokenizer_object=_backend(read_json(folder / "pieces.json")["pieces"]),
        model_input_names=["input_ids", "token_type_ids", "attention_mask"],
        model_max_length=longest,
        **SPECIAL_TOKENS,
    )


def learn_pieces(texts: Sequence[str], vocab_size: int) -> list[str]:
    say(f"Learning up to {vocab_size:,} word pieces from {sum(map(len, texts)):,} characters.")
    tokenizer = _backend(list(SPECIAL_TOKENS.values()))
    alphabet, too_rare = _alphabet(tokenizer, texts, room=vocab_size * 3 // 4)
    # The trainer breaks ties by id, and would number the one-letter pieces in a hash table's order.
    # Listing them as special tokens fixes their ids.
    trainer = trainers.WordPieceTrainer(
        vocab_size=vocab_size,
        min_frequency=2,
        special_tokens=[*SPECIAL_TOKENS.values(), *alphabet],
        show_progress=False,
    )
    blanks = dict.fromkeys(map(ord, too_rare), " ")
    lines = (line for text in texts for line in (text.translate(blanks) if blanks else text).split("\n"))
    tokenizer.train_from_iterator(lines, trainer)
    ids = tokenizer.get_vocab(with_added_tokens=False)
    return sorted(ids, key=ids.__getitem__)


def _sample(corpus: Corpus) -> list[str]:
    """Passages spread evenly over the training text."""
    share = MOST_CHARACTERS_SAMPLED / corpus.sizes["train"]["characters"]
    texts, allowance = [], 0.0
    for split, (text, _) in corpus.passages("sampling"):
        if split == "train":
            allowance += share * len(text)
            if allowance > 0:
                texts.append(_SPECIAL_TEXT.sub(" ", text))
                allowance -= len(text)
    return texts


def _alphabet(tokenizer: Tokenizer, texts: Iterable[str], room: int) -> tuple[list[str], list[str]]:
    """The pieces of the commonest characters that fit in `room`, and the characters that do not."""
    counts: Counter[str] = Counter()
    for text in texts:
        counts.update(text)

    def words_in(text: str) -> int:
        return len(tokenizer.pre_tokenizer.pre_tokenize_str(tokenizer.normalizer.normalize_str(text)))

    pieces: list[str] = []
    too_rare = []
    for character in sorted(filter(words_in, counts), key=lambda each: (-counts[each], each)):
        forms = [character, f"##{character}"] if words_in(character * 2) == 1 else [character]
        if len(pieces) + len(forms) <= room:
            pieces += forms
        else:
            too_rare.append(character)
    return pieces, too_rare


def _backend(pieces: Sequence[str]) -> Tokenizer:
    ids = {piece: index for index, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.WordPiece(ids, unk_token="[UNK]"))
    cleaner = normalizers.BertNormalizer(lowercase=False, strip_accents=False)
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFC(), cleaner])
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", ids["[SEP]"]), ("[CLS]", ids["[CLS]"]))
    tokenizer.decoder = decoders.WordPiece()
    return tokenizer
