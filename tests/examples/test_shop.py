import httpx2

from boards.demo.examples import EXAMPLES_DIRECTORY
from boards.demo.server import serve_on_loopback
from boards.demo.shop import SampleShop


def start_shop(state_path):
    shop = SampleShop(EXAMPLES_DIRECTORY / "shop.yaml", state_path)
    url = f"{serve_on_loopback(shop.get_routes())}/sample-shop/accounts/harbor/refunds"

    def post_refund(key, token=shop.token):
        headers = {"Authorization": f"Bearer {token}", "Idempotency-Key": key}
        return httpx2.post(url, json={"invoice": "5601", "amount": 60}, headers=headers, trust_env=False)

    return post_refund


def test_shop_applies_each_key_once_across_a_restart_and_rejects_a_wrong_token(tmp_path):
    post_refund = start_shop(tmp_path / "shop.json")
    assert post_refund("outsider", token="guess").status_code == 401
    assert post_refund("first").json() == post_refund("first").json() == {"invoice": "5601", "refunded": 60}

    post_refund = start_shop(tmp_path / "shop.json")

    assert post_refund("first").status_code == 200
    assert post_refund("second").text == "Invoice 5601 has $36 left to refund."
