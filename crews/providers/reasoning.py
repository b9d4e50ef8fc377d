"""Removes the reasoning and control tokens that open models write into their text, and that some servers pass on."""

import re

from crews.providers.quoting import is_json_document, mask_quotations

_TAG_NAME = r"(?i:(?:\w{1,10}:)?think(?:ing)?|thoughts?|thought_process|inner_monologue|reasoning|scratchpad)"
_OPENING_TAG = re.compile(
    rf"<{_TAG_NAME}\s*>|\[THINK\]|◁think▷|<\|channel>thought"
    rf"|<\|(?:{_TAG_NAME}|START_THINKING|begin_of_thought|inner_prefix)\|>"
)
_CLOSING_TAG = re.compile(
    rf"</{_TAG_NAME}\s*>|\[/THINK\]|◁/think▷|<channel\|>|<\|(?:END_THINKING|end_of_thought|inner_suffix)\|>"
    rf"|\[BEGIN FINAL RESPONSE\]|<(?:\|/|/\||\|end_(?:of_)?){_TAG_NAME}\|>"
)
_ANY_TAG = re.compile(f"(?P<opening>{_OPENING_TAG.pattern})|{_CLOSING_TAG.pattern}")
_SENTENCE_BEFORE = re.compile(r"(?<=[\w,:] )|(?<=\()")
_SENTENCE_AFTER = re.compile(r" [a-z]|[.,;:)?]|\Z")

_ANSWER_OPENING = re.compile(r"\s*(?:<answer>|<response>|<output>|<\|(?:START_RESPONSE|begin_of_solution)\|>)")
_ANSWER_CLOSINGS = (
    "</answer>",
    "</response>",
    "</output>",
    "<|END_RESPONSE|>",
    "<|end_of_solution|>",
    "[END FINAL RESPONSE]",
)
_END_TOKENS = ("<|im_end|>", "<|eot_id|>", "<|end|>", "<|return|>", "<|endoftext|>", "<end_of_turn>", "<turn|>")
_GRANITE_OPENING = "Here is my thought process:"
_GRANITE_CLOSING = "Here is my response:"
# These mark reasoning only at the start of a reply. A ReAct reply with an action is left whole, to be read as a call.
_LEADING_REASONING = re.compile(
    r'\s*(?:<details type="reasoning".*?(?:</details>|\Z)|```think(?:ing)?\n.*?(?:\n```|\Z)'
    r"|Thinking\.\.\.(?:.*?\.\.\.done thinking\.|\n.*)"
    r"|Thought:(?!.*\nAction:).*?Final Answer:)\s*",
    re.DOTALL,
)
# An answer may use these tags for its own content, so they too mark reasoning only at the start of a reply.
_LEADING_BLOCKS = re.compile(r"(?:\s*<(analysis|reflection|reason)\s*>.*?(?:</\1\s*>|\Z))+", re.DOTALL | re.IGNORECASE)

# A server that drops special tokens leaves Harmony's role and channel names joined.
_HARMONY_HEADER = re.compile(r"<\|channel\|>\w|assistant(?:final|commentary|analysis)")
_HARMONY_FINAL = re.compile(r"<\|channel\|>final[^\n]{0,30}?<\|message\|>|assistantfinal(?: ?json(?=[{\[]))?")
_HARMONY_CALL = re.compile(r"\bto=[\w.-]{1,100}\s*(?:<\||json|code|\{)")


def strip_reasoning(text: str) -> str:
    """Return what `text` says outside its reasoning. A tag that the answer quotes or mentions is kept."""
    if _HARMONY_HEADER.search(text) and not is_json_document(text) and _HARMONY_HEADER.search(mask_quotations(text)):
        text = _extract_harmony_message(text)
    elif text.lstrip().startswith(_GRANITE_OPENING):
        text = text.partition(_GRANITE_CLOSING)[2].lstrip()
    elif reasoning := _LEADING_REASONING.match(text):
        text = text[reasoning.end() :]
    if _ANY_TAG.search(text) and (answer := _remove_tagged_reasoning(text)) != text:
        text = _unwrap_answer(_remove_suffix(answer, _END_TOKENS))
    if blocks := _LEADING_BLOCKS.match(text):
        text = _unwrap_answer(_remove_suffix(text[blocks.end() :], _END_TOKENS))
    return _remove_suffix(text, _END_TOKENS)


def _extract_harmony_message(text: str) -> str:
    """Return the tool call or the final message in `text`, whichever comes first."""
    final = _HARMONY_FINAL.search(text)
    call = _HARMONY_CALL.search(text)
    if call and (final is None or call.start() < final.start()):
        return text[call.start() :]
    return text[final.end() :].partition("<|end|>")[0].lstrip() if final else ""


def _remove_tagged_reasoning(text: str) -> str:
    """Return `text` without its reasoning blocks, including a block that lacks its opening or closing tag."""
    # A leading block is removed first, so that backticks inside it can't pair with those of the answer.
    if _OPENING_TAG.match(text.lstrip()):
        closing = _CLOSING_TAG.search(text)
        text = text[closing.end() :] if closing else ""
    if is_json_document(text):
        return text
    kept_parts: list[str] = []
    kept_from = 0
    is_in_reasoning = is_opening_mentioned = False
    for tag in _ANY_TAG.finditer(mask_quotations(text)):
        is_inside_sentence = _SENTENCE_BEFORE.match(text, tag.start()) is not None
        if tag["opening"]:
            is_opening_mentioned = is_inside_sentence
            if not (is_in_reasoning or is_inside_sentence):
                kept_parts.append(text[kept_from : tag.start()])
                is_in_reasoning = True
        elif is_in_reasoning:
            kept_from = tag.end()
            is_in_reasoning = False
        elif not ((is_inside_sentence or is_opening_mentioned) and _SENTENCE_AFTER.match(text, tag.end())):
            # The chat template wrote the opening tag, so everything up to here is reasoning.
            kept_parts = []
            kept_from = tag.end()
    return "".join(kept_parts) + ("" if is_in_reasoning else text[kept_from:])


def _unwrap_answer(text: str) -> str:
    """Remove the tags in which some models put the answer that follows their reasoning."""
    if opening := _ANSWER_OPENING.match(text):
        return _remove_suffix(text[opening.end() :], _ANSWER_CLOSINGS).strip()
    return text.strip().removesuffix("[END FINAL RESPONSE]").rstrip()


def _remove_suffix(text: str, suffixes: tuple[str, ...]) -> str:
    stripped = text.rstrip()
    return next((stripped.removesuffix(suffix).rstrip() for suffix in suffixes if stripped.endswith(suffix)), text)
