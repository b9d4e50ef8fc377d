import base64
import html
import json
import tracemalloc
import zlib
from urllib.parse import quote, quote_plus

import pytest
from aiohttp import web

from crews.secrets.secret_masking import redact_secrets
from crews.tools.arguments import prepare_arguments
from crews.tools.call import call_tool
from crews.tools.outcome import ToolOutcome
from tests.crews.tools.helpers import TOKEN, build_http_tool, build_tools, run_and_close

TRUNCATION_NOTICE = " [The reply was cut at 1 MB.]"


def test_fields_are_selected_by_path_through_lists(service):
    reply = {"plan": {"name": "pro"}, "card": "4242", "owner": "Ann", "invoices": [{"id": 1, "card": "4242"}, "x"]}
    outcome = service.call_tool(
        build_http_tool(service.url, fields=["plan", "invoices.id", "owner.name", "absent"]), reply
    )
    assert json.loads(outcome.content) == {"plan": {"name": "pro"}, "invoices": [{"id": 1}]}


def test_fields_are_selected_before_truncation(service):
    outcome = service.call_tool(build_http_tool(service.url, fields=["plan"]), {"log": "x" * 2_000_000, "plan": "pro"})
    assert outcome == ToolOutcome("done", '{"plan": "pro"}')


@pytest.mark.parametrize(
    "reply", ["<p>4242</p>", '"4242"', '{"other": "4242"}', json.dumps({"plan": "4242" * 1_100_000})], ids=len
)
@pytest.mark.parametrize(("method", "status"), [("GET", "failed"), ("POST", "done")])
def test_reply_that_cannot_be_filtered_is_withheld(service, method, status, reply):
    outcome = service.call_tool(build_http_tool(service.url, method, fields=["plan"]), web.Response(text=reply))
    assert outcome.status == status
    assert "withheld" in outcome.content
    assert "4242" not in outcome.content


def test_error_keeps_the_services_reason_and_still_obeys_fields(service):
    reply = web.json_response({"error": "already refunded", "card": "4242"}, status=422)
    outcome = service.call_tool(build_http_tool(service.url, "POST", fields=["id"]), reply)
    assert outcome.content.startswith("The service answered 422")
    assert outcome.content.endswith('{"error": "already refunded"}')


def test_reply_is_decoded_and_sanitized(service):
    reply = web.Response(body="café\0".encode("latin-1"), content_type="text/plain", charset="latin-1")
    assert service.call_tool(build_http_tool(service.url), reply).content == "café\ufffd"
    assert service.call_tool(build_http_tool(service.url, fields=["a"]), {"a": "\ud800"}).content == '{"a": "\ufffd"}'


@pytest.mark.parametrize(
    ("content_type", "text", "encoding"),
    [
        ("application/xml", '<?xml version="1.0" encoding="ISO-8859-1"?><a>café</a>', "latin-1"),
        ("text/xml", "<?xml version='1.0' encoding='Shift_JIS'?><a>返金</a>", "shift_jis"),
        ("text/html", '<html><meta charset="windows-1251"><p>Возврат</p>', "cp1251"),
        ("text/csv", "name\nZoë, 5 €", "cp1252"),
        ("text/plain; charset=iso-8859-1", "“5 €”", "cp1252"),
        ("text/plain; charset=no-such-charset", "café", "utf-8"),
        ("application/json", '{"a": "café"}', "utf-16"),
        ("application/json", '{"a": "café"}', "utf-16-le"),
        ("application/octet-stream", "café", "utf-8"),
    ],
)
def test_reply_is_decoded_in_the_encoding_that_it_has(service, content_type, text, encoding):
    reply = web.Response(body=text.encode(encoding), headers={"Content-Type": content_type})
    assert service.call_tool(build_http_tool(service.url), reply).content == text


@pytest.mark.parametrize(
    ("content_type", "body"),
    [
        ("application/pdf", b"%PDF-1.7\n1 0 obj"),
        ("text/plain; charset=utf-8", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"),
        ("application/octet-stream", bytes(range(256))),
        ("image/jpeg", b"\xff\xd8\xff\xe0JFIF"),
        ("text/plain", "Возврат средств".encode("cp1251")),
    ],
)
def test_reply_that_is_not_readable_text_becomes_a_note(service, content_type, body):
    outcome = service.call_tool(
        build_http_tool(service.url), web.Response(body=body, headers={"Content-Type": content_type})
    )
    assert (outcome.status, "binary" in outcome.content, outcome.content.isascii()) == ("done", True, True)


def test_python_function_may_return_bytes_and_takes_an_exact_decimal(tmp_path):
    source = (
        "from decimal import Decimal\ndef echo(amount: Decimal) -> bytes:\n    return f'{amount} é'.encode('cp1252')\n"
    )
    (tmp_path / "echoes.py").write_text(source)
    tool = build_tools(tmp_path, python="echoes:echo")["it"]
    assert run_and_close(call_tool(tool, prepare_arguments(tool, '{"amount": 19.90}', {}), {})).content == "19.90 é"


def test_write_whose_reply_has_none_of_its_fields_is_not_called_a_success(service):
    outcome = service.call_tool(build_http_tool(service.url, "POST", fields=["id"]), {"remark": "Too late"})
    assert (outcome.status, "succeeded" in outcome.content, "an error" in outcome.content) == ("done", False, True)


def test_json_that_opens_with_a_byte_order_mark_is_filtered(service):
    reply = web.Response(body='{"plan": "pro", "card": 1}'.encode("utf-8-sig"), content_type="application/json")
    assert service.call_tool(build_http_tool(service.url, fields=["plan"]), reply).content == '{"plan": "pro"}'


def test_long_reply_is_truncated_at_a_character_boundary_with_a_notice(service):
    assert (
        service.call_tool(build_http_tool(service.url), web.Response(text="語" * 400_000)).content
        == "語" * 333_333 + TRUNCATION_NOTICE
    )


def test_truncation_never_leaves_part_of_a_secret(service):
    assert (
        "tok"
        not in service.call_tool(build_http_tool(service.url), web.Response(text="x" * 999_992 + TOKEN + "x")).content
    )
    secret = "0123456789" * 30 + "!"
    outcome = service.call_tool(
        build_http_tool(service.url), web.Response(text=secret * 20_000), secrets={"LONG": secret}
    )
    assert outcome.content.endswith(TRUNCATION_NOTICE)
    assert "0" not in outcome.content


def test_compressed_reply_is_truncated_without_full_decompression(service):
    compressor = zlib.compressobj(1, wbits=31)
    compressed = b"".join(compressor.compress(b"x" * 1_000_000) for _ in range(150)) + compressor.flush()
    tracemalloc.start()
    try:
        outcome = service.call_tool(
            build_http_tool(service.url), web.Response(body=compressed, headers={"Content-Encoding": "gzip"})
        )
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert outcome.content == "x" * 1_000_000 + TRUNCATION_NOTICE
    assert peak < 50_000_000


@pytest.mark.parametrize("status", [200, 401])
def test_secret_that_a_service_echoes_is_redacted(service, status):
    async def echo_request(request):
        return web.Response(status=status, text=f"{request.raw_path} {request.headers['X-Key']}")

    outcome = service.call_tool(
        build_http_tool(service.url + "/?key=${TOKEN}", headers={"X-Key": "${TOKEN}"}), echo_request
    )
    assert outcome.content.endswith("/?key=[secret] [secret]")


@pytest.mark.parametrize(
    "encode",
    [
        str,
        repr,
        json.dumps,
        lambda text: json.dumps(json.dumps(text)),
        lambda text: json.dumps(text).replace("/", "\\/").replace("&", "\\u0026"),
        quote,
        quote_plus,
        lambda text: quote(quote(text, safe="")),
        html.escape,
    ],
)
def test_secret_is_redacted_however_it_is_escaped(encode):
    secret = 'pa/ss "wo\'rd"&é😀\\\n+end'
    assert redact_secrets(f"a {encode(secret)} z", [secret]).replace("\\", "").replace('"', "").replace("'", "") == (
        "a [secret] z"
    )


@pytest.mark.parametrize("user", ["", "a:", "ab:", "abc:"])
@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
def test_secret_is_redacted_at_any_offset_inside_base64(encode, user):
    secret = "s3cret???>>>~~~value"
    before, _, after = redact_secrets(encode(f"{user}{secret}!".encode()).decode(), [secret]).partition("[secret]")
    assert len(before + after) <= 10


def test_overlapping_secrets_leave_nothing_and_other_text_stays():
    assert redact_secrets("1 abcdefgh 2", ["abcdef", "cdefgh", "cd", ""]) == "1 [secret] 2"


def test_short_secret_is_redacted_only_as_a_whole_word():
    redacted = redact_secrets(r"status 41290 ?pin=129&r=us a%20us a\nus", ["us", "129"])
    assert redacted == r"status 41290 ?pin=[secret]&r=[secret] a%20[secret] a\n[secret]"
