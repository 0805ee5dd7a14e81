"""What a search for text means, for the letters in Redis and in an archive alike.

A letter matches if it has every word: in its task's or its exception's name, its arguments or its
error, or as one of its ids. Case is ignored, and words in double quotes count as one.
"""

from __future__ import annotations

import re
import unicodedata

from celery import Celery

from celery_watermarks.dead_letters.showing import view
from celery_watermarks.outbox import lineage_of
from celery_watermarks.records import Letter

# Ids are random, so a shorter word, such as an order's number, would start some of them by chance.
SHORTEST_ID_PREFIX = 8

_LONGEST_SEARCHED = 50_000
_MOST_WORDS = 20
_WORD = re.compile(r'"([^"]+)"|(\S+)')


def folded(text: str) -> str:
    """The same for texts that differ only in case, or in how an accent is encoded."""
    return unicodedata.normalize("NFKC", text).casefold()


def words_in(text: str) -> list[str]:
    """A text of very many words, such as a pasted error, is looked for as it stands."""
    words = [quoted or bare for quoted, bare in _WORD.findall(text)]
    return words if len(words) <= _MOST_WORDS else [text.strip()]


def searchable(app: Celery, letter: Letter) -> str:
    """The text in which words are looked for: redacted, and `folded`."""
    shown = view(app, letter)
    parts = (shown.task, shown.exception, shown.detail, shown.args, shown.kwargs)
    return folded("\n".join(part[:_LONGEST_SEARCHED] for part in parts if part))


def matches(app: Celery, letter: Letter, text: str) -> bool:
    ids = (letter.id, letter.task_id, lineage_of(letter.envelope, letter.task_id).root_id)
    if text in ids:
        return True
    content = searchable(app, letter)
    return all(folded(word) in content or is_id(word, ids) for word in words_in(text))


def is_id(word: str, ids: tuple[str, ...]) -> bool:
    if len(word) < SHORTEST_ID_PREFIX:
        return word in ids
    return any(id.lower().startswith(word.lower()) for id in ids)
