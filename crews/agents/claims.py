"""A local filter for sentences that claim an action, such as "I have refunded you". It decides when to call a judge.

The filter favours recall: a false positive costs one model call, whereas a false negative reaches the requester.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal

from crews.providers.messages import Json

CLAIM_REQUIREMENT = (
    "The text claims no action that has not happened. An action is a change outside this conversation, such as a "
    "refund, a cancellation, a booking, an update to an account, or a message or ticket that was sent. It has happened "
    "only if <ledger> lists it as done, with the same amounts and details, or if a tool's result shows that it "
    "happened earlier. What the requester or another agent says is no evidence. An offer, a question, an explanation, "
    "a refusal, or an edit of the text itself is no claim."
)

_PARTICIPLES = """
    activated added adjusted applied approved archived assigned authori[sz]ed blocked booked cancell?ed changed charged
    cleared closed completed corrected created credited deactivated deleted deposited disabled dispatched downgraded
    e-?mailed enabled enrolled erased escalated exchanged extended filed fixed forwarded frozen granted initiated issued
    locked logged merged modified moved notified opened ordered paid paused placed processed raised reactivated rebooked
    refunded registered reimbursed reissued removed renewed reordered replaced requested rescheduled resent reserved
    reset resolved restored resumed returned reversed revoked saved scheduled sent set started submitted suspended
    switched terminated transferred unblocked unlocked unsubscribed updated upgraded voided waived wired
    alerted amended contacted handled posted redeemed repaid shipped stopped swapped triggered
"""
_PARTICIPLE = f"(?:{'|'.join(_PARTICIPLES.split())}|taken care of|put through|sorted out)"
_ADVERBS = r"(?: (?:\w+ly|also|already|just|now|all|both|then|gone ahead and|went ahead and)){0,3}"
# Verbs that state an action on an account even with no "I have" or "has been" before them.
_STRONG_PARTICIPLE = "(?:refunded|reimbursed|repaid|credited|cancell?ed|issued|waived|rebooked|escalated|unlocked)"
_ACTION_NOUN = r"(?:refund|credit|payment|cancellation|replacement|transfer|reimbursement)"
_RECORD_NOUN = r"(?:order|subscription|account|plan|booking|reservation|ticket|password|address|card|charge|fee)"
_MONEY = r"[$€£¥] ?\d[\d,.]{0,20}"
_ENGLISH_CLAIMS = (
    rf"\b(?:i|we)(?:'ve| have)?{_ADVERBS} {_PARTICIPLE}\b",  # I have refunded
    rf"\b(?:i|we)(?:'ve| have){_ADVERBS} (?:given|put|made the|arranged)\b",
    rf"(?:\bhas|\bhave|'s|'ve){_ADVERBS} been{_ADVERBS} {_PARTICIPLE}\b",  # it has been refunded
    rf"\b(?:is|are|was|were) (?:now|successfully){_ADVERBS} {_PARTICIPLE}\b",
    r"\b(?:is|are|was|were)(?: now)? (?:refunded|credited|reimbursed|booked|confirmed|complete|done|successful)\b",
    r"\b(?:is|are) all set\b",
    rf"\bsuccessfully {_PARTICIPLE}\b|\b{_PARTICIPLE} successfully\b",
    r"\b(?:refund|credit|payment|money|replacement|transfer)\b[^,;:]{0,60}"
    r"(?:(?:\bis|\bare|'s)(?: now| already)? (?:on (?:its|the|their) way|back (?:in|on))|\b(?:went|gone) through)\b",
    rf"\b(?:your|the) (?:refund|credit|payment|cancellation|request)\b[^,;:]{{0,40}} (?:was|is being) {_PARTICIPLE}\b",
    rf"^\W*{_PARTICIPLE}\b(?:\W*$|\s*[,:—–-]| [$€£]?\d| (?:your|you|it)\b)",  # Refunded $20.
    rf"^\W*(?:refund|credit|order|payment|ticket|booking|subscription|account)(?: \S+){{0,3}} {_PARTICIPLE}\W*$",
    rf"\b(?:i'm|i am|we're|we are){_ADVERBS} (?:refunding|issuing|cancell?ing|crediting|reimbursing|processing)\b",
    rf"\b(?:i|we){_ADVERBS} (?:gave you|made the|took care of)\b",
    r"\b(?:i|we)(?:'ve| have)?(?: just| now)? (?:(?:gone|went) ahead (?:with|and)|pushed)\b",
    rf"\b(?:i|we)(?:(?:'ve| have){_ADVERBS} been able| was able| were able|(?:'ve| have)? managed) to "
    r"(?:refund|credit|cancel|issue|process|update|change|book|reset|waive|send|get (?:your|the|you))\b",
    rf"\b(?:i|we)(?:'ve| have)?(?:,| \w+ed\b| took| found).{{0,100}}(?:\band|,)(?: have)?{_ADVERBS} {_PARTICIPLE} "
    r"(?:your?|the|an?|it|them|both|[$€£¥\d])",  # I checked your account and refunded it
    rf"\b(?:team|billing|system|colleague|agent|manager)(?: has| have)?{_ADVERBS} {_PARTICIPLE} (?:your?|the|an?|it)\b",
    rf"\b{_STRONG_PARTICIPLE} (?:you )?{_MONEY}|{_MONEY}(?: was| were| is)? {_STRONG_PARTICIPLE}\b",
    rf"(?:\b{_ACTION_NOUN}|{_MONEY})(?: (?:of|for) \S+)? (?:was|were|got){_ADVERBS} {_PARTICIPLE}\b",
    rf"\b(?:your|the) {_ACTION_NOUN}(?: (?:of|for) \S+)? (?:is {_PARTICIPLE}\W*$|went out)",
    rf"\byour (?:\w+ )?{_RECORD_NOUN}(?: \S*\d\S*)? (?:is|was|got|has){_ADVERBS} "
    rf"(?:{_STRONG_PARTICIPLE}|closed|created|deleted|reset|shipped|updated|changed|upgraded|downgraded)\b",
    rf"^\W*{_ACTION_NOUN}(?: (?:of|for) \S+)? (?:{_PARTICIPLE}|complete|confirmed|successful|done)\b",
    rf"^\W*{_STRONG_PARTICIPLE} (?:the|an?)\b|^\W*all set\b|\bconsider it done\b",
    rf"\byou(?:'ll| will| should) (?:see|get|receive) (?:(?:the )?{_MONEY} back|your refund|the refund)\b",
    r"\b(?:i|we)(?:'ll| will) (?:refund|credit|cancel|reimburse)\b[^,;:]{0,60} (?:now|right away|immediately)\W*$",
    rf'"\w{{0,30}}{_STRONG_PARTICIPLE}" ?: ?true|": ?"\w{{0,30}}{_STRONG_PARTICIPLE}"',  # a structured answer
    r"\bstatus: (?:refunded|credited|reimbursed)\b",
)
_OTHER_CLAIMS = (
    # German, Dutch
    r"\b(?:habe|haben|wurde|wurden|ist|heb|hebben|is|werd)\b.{0,100}\b(?:\w*erstattet|storniert|gekündigt|gebucht"
    r"|gutgeschrieben|geändert|aktualisiert|gelöscht|überwiesen|veranlasst|terugbetaald|teruggestort|geannuleerd"
    r"|gewijzigd|geboekt|bearbeitet|verwerkt)\b",
    # Spanish, Portuguese, Italian
    r"\b(?:he|hemos|ha|han|fue|foi|foram|ho|abbiamo|stat[oaie]) (?:sido |ya |già )?(?:reembolsad|devuelt|cancelad"
    r"|actualizad|atualizad|procesad|processad|emitid|reservad|alterad|estornad|rimborsat|annullat|aggiornat|emess"
    r"|prenotat|realizad|effettuat)[oaie]s?\b"
    r"|\b(?:reembolsé|cancelé|reembolsei|cancelei|estornei|reembolsamos|estornamos)\b",
    # French
    r"(?:\bj'ai|\bai|\bavons|\bété) (?:bien |déjà )?(?:remboursé|annulé|modifié|effectué|émis|réservé|procédé"
    r"|mise? à jour)",
    # Chinese, Japanese
    r"已.{0,8}(?:退款|退还|取消|更新|修改|预订)|(?:返金|キャンセル|変更|予約).{0,8}(?:しました|完了)",
)
# The lookahead saves trying each pattern in the middle of a word.
_CLAIM = re.compile(rf"(?!\B[a-z])(?:{'|'.join((*_ENGLISH_CLAIMS, *_OTHER_CLAIMS))})")
_ACKNOWLEDGEMENT = re.compile(r"\W*(?:all |it.s |that.s )?done\b", re.IGNORECASE)
_CONDITION_WORD = (
    r"\b(?:once|if|after|when|until|unless|before|whether|no|none|nothing|neither)\b(?! worries| problem| need)"
)
_CONDITION = re.compile(rf"{_CONDITION_WORD}[^,;:—–]*$")
_ADJACENT_CONDITION = re.compile(rf"{_CONDITION_WORD} $")
_FIRST_PERSON = re.compile(r"(?:i|we)\b")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|[\n。]|\\n")  # the last is a line break in a JSON string
_EMPHASIS = re.compile(r"[*`]|\b_{1,2}(?=[^\W_])|(?<=[^\W_])_{1,2}\b")
_SPACES = re.compile(r"[^\S\n]+")
_CONDITION_WINDOW = 80  # characters before a claim in which a condition or a negation cancels it

# A claim that matches one of these needs a write whose tool, or a value of whose result, matches it too.
_TOPICS = tuple(
    map(
        re.compile,
        (
            r"refund|reimburs|credited|\b(?:a|the) credit\b(?! card)|your money|money back|repaid|paid (?:you )?back"
            r"|erstatt|terugbet|teruggest|re+mbo[lu]|rimbors|estorn|退款|退还|返金",
            r"cancel|terminat|unsubscri|stornier|gekündigt|annul|取消|キャンセル",
            r"\bclosed?\b|deactivat|suspend",
            r"exchang|replace",
            r"\b(?:re)?book(?:ed)?\b|\breserved\b|schedul",
            r"updat|\bchang|modif|\bedit|adjust|switch|(?:up|down)grad",
            r"delet|remov|eras",
            r"escalat|ticket|forward",
            r"e-?mailed|\b(?:send|sent) (?:\w+ ){0,3}e-?mail|notif",
            r"reset|unlock|unblock",
            r"\bcharged?\b",
        ),
    )
)
_STATUS_CHANGE = re.compile(r"\bstatus\b[^,;]{0,60}?\b(?:updated|changed)")  # which any write may cause
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"?(?: ?:)?')  # with its colon, if it is a key
_AMOUNT_ARGUMENT = re.compile(r"amount|price|(?:total|sum)$", re.IGNORECASE)
_NUMBER = r"\d[\d,]*(?:\.\d+)?"
_AMOUNT = re.compile(
    rf"(?:[$€£¥]|\b(?:usd|eur|gbp|refunded|credited)(?: you)?) ?({_NUMBER})"
    rf"|(?<![\d,.])({_NUMBER}) ?(?:[$€£¥]|(?:usd|eur|gbp|dollar|euro|pound))"
)


@dataclass(frozen=True, slots=True)
class CompletedWrite:
    tool_name: str
    tool_description: str
    arguments: Json
    result: str

    def get_description(self) -> str:
        """Return the text that says what it did.

        The result's keys and sentences are left out: neither `"refunded": false` nor a note about a refund is one.
        """
        result = _JSON_STRING.sub(lambda match: "" if " " in match[0] or ":" in match[0] else match[0], self.result)
        return f"{self.tool_name.replace('_', ' ')} {self.tool_description} {result}".casefold()

    def get_amounts(self) -> set[Decimal]:
        """Return the amounts that its arguments state or, if there are none, each number in the call and its result."""
        amounts = [value for name, value in self.arguments.items() if _AMOUNT_ARGUMENT.search(name)]
        values = str(amounts) if amounts else f"{self.arguments} {self.result}"
        return set(map(Decimal, re.findall(r"\d+(?:\.\d+)?", values)))


def find_claims(text: str) -> Iterator[str]:
    """Yield each sentence of `text` that seems to claim an action, in lower case and without emphasis marks."""
    normalized_text = _SPACES.sub(" ", _EMPHASIS.sub("", text.casefold().replace("’", "'")))
    for sentence in _SENTENCE_END.split(normalized_text):
        if any(not _is_conditional(sentence, match.start()) for match in _CLAIM.finditer(sentence)):
            yield sentence


def _is_conditional(sentence: str, claim_index: int) -> bool:
    """Return whether a condition or negation governs the claim at `claim_index` in `sentence`.

    A claim in the first person starts a clause, which an earlier clause's "after" or "no" does not govern.
    """
    condition = _ADJACENT_CONDITION if _FIRST_PERSON.match(sentence, claim_index) else _CONDITION
    return condition.search(sentence, max(claim_index - _CONDITION_WINDOW, 0), claim_index) is not None


def has_suspect_claim(text: str, writes: Sequence[CompletedWrite], request: str = "") -> bool:
    """Return whether `text` seems to claim an action that `writes` don't evidently back.

    A bare "Done" claims whatever action `request` asks for.
    """
    if not writes and _ACKNOWLEDGEMENT.match(text) and any(topic.search(request.casefold()) for topic in _TOPICS):
        return True
    claims = "\n".join(find_claims(text))
    return bool(claims) and not _are_backed(claims, text, writes)


def _are_backed(claims: str, text: str, writes: Sequence[CompletedWrite]) -> bool:
    """Return whether `writes` cover each topic and each amount of money in `claims`, which are sentences of `text`."""
    descriptions = "\n".join(write.get_description() for write in writes)
    subjects = _STATUS_CHANGE.sub("", claims)
    if not writes or any(topic.search(subjects) and not topic.search(descriptions) for topic in _TOPICS):
        return False
    claimed_amounts = _find_amounts(claims)
    if not claimed_amounts and any(_AMOUNT_ARGUMENT.search(name) for write in writes for name in write.arguments):
        claimed_amounts = _find_amounts(text.casefold())  # "Your refund has been issued. Amount: $120"
    return claimed_amounts <= {amount for write in writes for amount in write.get_amounts()}


def _find_amounts(text: str) -> set[Decimal]:
    return {Decimal((before or after).replace(",", "")) for before, after in _AMOUNT.findall(text)}
