"""Commands on synthetic shop exports, with no reading option."""

import mdistance as md
from tests.tables import FIXTURES

EXPORTS = FIXTURES / "exports"


def test_recommend_shows_product_names_of_shopify_orders(run):
    result = run("recommend", EXPORTS / "shopify-orders.csv", "--user", "buyer0@example.invalid")
    assert "Oak Tray" in result.stdout


def test_together_uses_the_baskets_of_a_till(run):
    assert "whole milk" in run("together", EXPORTS / "till.csv", "--item", "jam").stdout


def test_inspect_names_the_export(run):
    assert "Square item details" in run("inspect", EXPORTS / "square.csv").stdout


def test_store_keeps_baskets_of_two_files_apart(run, write, tmp_path):
    store = tmp_path / "shop.db"
    for content in "tea,jam\nmilk,eggs\n", "salt,rice\noil,soap\n", "tea,jam\nmilk,eggs\n":
        run("import", write(content, "baskets.csv"), "--layout", "baskets", "--store", store)
    baskets = md.read_ratings(store).events().group_by("basket").agg("item")["item"].to_list()
    assert sorted(map(sorted, baskets)) == [["eggs", "milk"], ["jam", "tea"], ["oil", "soap"], ["rice", "salt"]]
