"""The few frames in which a clause commits to an answer. A mention that fits none says nothing.

The patterns see each mention as §, so that they serve every question. In a list of words, ~
stands for a space.
"""

import re
from enum import IntEnum
from typing import Any

from visplan.puzzles.replies.cleaning import pattern, words
from visplan.puzzles.replies.grammar import Grammar


class Firmness(IntEnum):
    NONE = 0
    IMPLIED = 1  # "step 3 hits a wall"
    STATED = 2  # "it is 90", or "90" as a sentence of its own
    NAMED = 3  # "the answer is 90"


ANSWER = words("answer verdict conclusion solution result (?:correct|best)~option choice guess")
CONCLUDING = words("so therefore thus hence overall finally in~conclusion in~summary")
_ADVERB = words(
    "clearly definitely certainly probably likely most actually really simply exactly indeed still "
    "just then now therefore thus in~fact"
)
_SMALL = words("a an the to be been have by as at with for option rotated turned")
FILLING = rf"(?:[ :#(\[{{]|{_ADVERB}|{_SMALL})*+\Z"  # between a frame and its mention
_IS = rf"(?: ?{_ADVERB})? ?" + words(
    "is are was were has remains becomes equals appears seems looks(?:~like)? shows reads says "
    "occurs contains (?:must|should|will|would)(?=~(?:be|have~to))"
)
_OPENER = words("but however because and no yes oh well ok okay sure wait hmm oops correction")
_I_CHOOSE = r"\b(?:I|we)(?: will| would| can| have to)* " + words(
    "say pick choose select think believe get got count find see meant? prefer go"
)

# What stands before the mention.
_ALONE = pattern(rf"(?:[ ,.:!✅✓→-]|{_OPENER}|{CONCLUDING}|{_ADVERB}|not §|§\.\.)*+{FILLING}")
_NAMED = pattern(rf"{ANSWER}(?: to [\w ]{{1,30}}?)?(?:{_IS}| ?[:=]| from § to){FILLING}")
_CHOSEN = pattern(
    rf"(?:{words('it this that there')}{_IS}|(?:^|, )is\b|{_I_CHOOSE}"
    rf"|{words('make~that making~it going~with gives (?:total|rotation)~of')}){FILLING}"
)
# What stands after it.
CLOSED = pattern(r"(?:[ \])}✅✓❌]|\b(?:here|instead|again|in total|in all|it is)\b)*+[.!]*\Z")
_CONFIDENT = pattern(rf",? \(?{words('not rather~than instead~of I~think I~believe as~far~as')}")
_REASON = words("as(?!~long) due~to at~step and(?!~§) relative~to compared~to")
_ASIDE = pattern(rf"[\])}}]*+(?:[,:] (?!§)| \((?!§\))| {_REASON})")
_OF_THE_SPEAKER = pattern(r", (?:I(?! see| can see)|you|sorry|please)\b")

# A supposition reaches to its clause's end, and a doubt or a denial only to the next comma.
_SUPPOSING = words(
    "if unless suppose assuming assume either otherwise whether example instance tried "
    "I~(?:first~)?thought initially at~first so~far (?:first|initial)~(?:guess|attempt) some "
    "once~(?:I|you) people you(?!~(?:can|go)) tempting mistake~is (?:an)?other current shuffled "
    "possible"
)
_DOUBTING = words(
    r"not no(?=~\w) never cannot unable unclear unsure might may could maybe perhaps let~me let's"
)
_UNASSERTED_BEFORE = pattern(
    rf"{_SUPPOSING}|{_DOUBTING}(?:(?!\bI (?:will|pick|choose)\b)[^,:])*\Z"
    r"|(?<!not )§[ ,/]*(?:or |and )?\Z|\bor \Z|\b(?:option|candidate|case) [\w§]:"
)
_UNASSERTED_AFTER = pattern(
    rf"[^(]*?(?:\?|\.\.\.? ?and|{words('if unless assuming provided depending etc maybe')})"
    rf"|,? \(?{words('or perhaps possibly and~then then')}| ?/"
)


def is_asserted(before: str, after: str) -> bool:
    """Returns whether a mention is free of any doubt, denial, question, condition or rival."""
    return not _UNASSERTED_BEFORE.search(before) and not _UNASSERTED_AFTER.match(after)


def firmness_of(grammar: Grammar[Any], value: object, before: str, after: str) -> Firmness:
    """Returns how firmly a clause commits to the mention between these two parts of it."""
    if not is_asserted(before, after):
        return Firmness.NONE
    approval = rf"(?:correct|right)[.!]?\Z|(?:the|my|one) (?:\w+ )?(?:{ANSWER}|{grammar.names})"
    if pattern(rf" (?:is|was) (?:{approval})").match(after):
        return Firmness.NAMED

    is_list = isinstance(value, list)
    is_closed = bool(CLOSED.match(after) or _CONFIDENT.match(after))
    goes_on = is_list and "§" in after.partition("(")[0]
    if not is_closed and (goes_on or not _ASIDE.match(after)):
        return Firmness.NONE
    if _NAMED.search(before):
        return Firmness.NAMED
    if not is_closed and _OF_THE_SPEAKER.match(after):  # as in "True, I was wrong"
        return Firmness.NONE

    topic = pattern(rf"{grammar.names}|{grammar.topic}|{ANSWER}|\bhere (?:it )?is\b|\bI am sure")
    subject = rf"{grammar.names}(?: itself| (?:of|in) [\w ]{{1,30}}?)?{_IS}"
    called = rf"{words('makes making call')} \w+ {grammar.names}"
    if _ALONE.fullmatch(before):
        # "No, thanks" and "Step 1: up" go on to something else.
        heads_an_entry = type(value) is int and after.startswith(":")
        is_explained = bool(topic.search(after) or re.search(r"\A, it\b|§", after))
        is_stated = is_closed or (not heads_an_entry and (is_list or is_explained))
    elif is_list and topic.search(before):
        # A list is seldom written by the way, so it needs less of a frame than a word does.
        is_stated = "§" not in before.rpartition(":")[2]
    elif topic.search(before) and before.endswith((": ", ", ", "= ", "→ ")):
        is_stated = is_closed
    elif pattern(f"(?:{subject}|{called}){FILLING}").search(before):
        is_stated = True
    elif grammar.is_open:
        # Where any words could be an answer, "it is parked" may only go on from one.
        return Firmness.IMPLIED if _CHOSEN.search(before) else Firmness.NONE
    else:
        is_stated = bool(_CHOSEN.search(before))
    return Firmness.STATED if is_stated else Firmness.NONE
