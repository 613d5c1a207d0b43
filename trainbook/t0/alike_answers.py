"""A model sees tokens. Answers that differ as text and not as tokens can be neither learnt nor ranked."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from transformers import PreTrainedTokenizerBase

from trainbook.t0.tasks import ScoredPrompts, Task

MOST_CHECKED = 100  # prompts of each task
MOST_ALIKE_SHARE = 0.05  # real data has the odd row whose choices differ by one symbol
_UNKNOWN_FIX = "Reword them, or set model to one that knows their script, such as google/mt5-small."


def refuse_alike_choices(held_out: ScoredPrompts, tokenizer: PreTrainedTokenizerBase, limit: int) -> None:
    """`limit` is `max_target_length`, which has to hold the end-of-text token too."""
    for task, prompts in held_out.sample(MOST_CHECKED):
        found = [groups[0] for prompt in prompts if (groups := _alike(prompt.choices, tokenizer, limit - 1))]
        if len(found) > MOST_ALIKE_SHARE * len(prompts):
            fix = (
                _UNKNOWN_FIX if _alike(found[0], tokenizer) else "Raise max_target_length, which cuts them short."
            )
            raise _refusal(task, found[0], len(found), len(prompts), tokenizer, limit - 1, fix)


def refuse_alike_targets(tasks: Sequence[Task], tokenizer: PreTrainedTokenizerBase) -> None:
    """Only for unknown tokens: in training, two spellings of one answer do no harm."""
    for task in tasks:
        places = np.random.default_rng(0).permutation(len(task.data_set))[:MOST_CHECKED].tolist()
        targets = [prompt.target for place in places if (prompt := task.fixed_prompt(place))]
        groups = [
            group for group in _alike(targets, tokenizer) if tokenizer.unk_token_id in tokenizer.encode(group[0])
        ]
        count = sum(targets.count(text) for group in groups for text in group)
        if count > MOST_ALIKE_SHARE * len(targets):
            raise _refusal(task, groups[0], count, len(targets), tokenizer, None, _UNKNOWN_FIX)


def _alike(texts: Iterable[str], tokenizer: PreTrainedTokenizerBase, limit: int | None = None) -> list[list[str]]:
    by_tokens = defaultdict(list)
    for text in dict.fromkeys(texts):
        by_tokens[_tokens(text, tokenizer, limit)].append(text)
    return [group for group in by_tokens.values() if len(group) > 1]


def _tokens(text: str, tokenizer: PreTrainedTokenizerBase, limit: int | None) -> tuple[int, ...]:
    return tuple(tokenizer.encode(text, add_special_tokens=False, verbose=False)[:limit])


def _refusal(
    task: Task,
    alike: list[str],
    count: int,
    tried: int,
    tokenizer: PreTrainedTokenizerBase,
    limit: int | None,
    fix: str,
) -> Exception:
    seen = tokenizer.decode(list(_tokens(alike[0], tokenizer, limit)))
    return task.error(
        f"{count} of {tried} rows tried",
        f"the model cannot tell {alike[0]!r:.60} from {alike[1]!r:.60}: it reads both as {seen!r:.60}. {fix}",
    )
