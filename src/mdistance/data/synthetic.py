"""Generators of the synthetic data sets `demo`, with film ratings, and `demo-shop`, with a grocer's orders.

The manual prints results on both, so the order and shapes of the random draws must not change. They use
`RandomState`, the only NumPy generator whose stream is the same in every release.
"""

from itertools import product

import numpy as np
import polars as pl

from mdistance.data.ids import Id

_USER_COUNT = 600
_TITLE_ADJECTIVES = ("Last", "Silent", "Golden", "Broken", "Hidden", "Midnight", "Distant", "Restless")
_TITLE_NOUNS_BY_GENRE = {
    "Sci-Fi": ("Orbit", "Android", "Nebula", "Signal", "Colony"),
    "Romance": ("Letter", "Waltz", "Promise", "Summer", "Wedding"),
    "Crime": ("Alibi", "Heist", "Witness", "Verdict", "Informant"),
    "Western": ("Canyon", "Sheriff", "Stagecoach", "Prairie", "Outlaw"),
    "Horror": ("Cellar", "Seance", "Scarecrow", "Crypt", "Asylum"),
    "Comedy": ("Picnic", "Roommate", "Mix-Up", "Road Trip", "Reunion"),
}

_CUSTOMER_COUNT = 500
_MAX_ORDERS_PER_CUSTOMER = 12
_DAY_COUNT = 180
_SHOP_START_TIME = 1_704_103_200  # 2024-01-01 10:00 UTC
_BRANDS = ("Budget", "Classic", "Organic", "Finest")
_PRODUCTS_BY_DEPARTMENT = {
    "Pantry": ("Pasta", "Tomato Sauce", "Pickling Jars", "Vinegar"),
    "Drinks": ("Tea", "Biscuits", "Coffee Maker", "Coffee"),
    "Produce": ("Tomatoes", "Basil", "Juicer", "Oranges"),
    "Bakery": ("Bread", "Butter", "Cake Tin", "Flour"),
    "Garden": ("Seeds", "Compost", "Bird Feeder", "Bird Food"),
    "Pets": ("Cat Food", "Cat Litter", "Fish Tank", "Fish Food"),
}
_STAPLE, _COMPLEMENT, _DURABLE, _CONSUMABLE = _PRODUCT_TYPES = range(4)
"""The four products of a department. A complement is bought with its staple, and a consumable after its durable."""


def generate_demo_ratings() -> tuple[pl.DataFrame, dict[Id, str]]:
    """Return timestamped ratings, and the titles. Users both watch more, and rate higher, the genres they prefer."""
    titles = []
    genre_indices = []
    for genre_index, (genre, nouns) in enumerate(_TITLE_NOUNS_BY_GENRE.items()):
        for adjective, noun in product(_TITLE_ADJECTIVES, nouns):
            titles.append(f"The {adjective} {noun} ({genre})")
            genre_indices.append(genre_index)

    random = np.random.RandomState(2016)
    item_bias = random.normal(0, 0.5, len(titles))
    popularity = item_bias + random.normal(0, 0.8, len(titles))
    affinity = random.normal(0, 0.7, (_USER_COUNT, len(_TITLE_NOUNS_BY_GENRE)))[:, genre_indices]
    activity = random.normal(-2.4, 0.7, (_USER_COUNT, 1))
    user_bias = random.normal(0, 0.35, (_USER_COUNT, 1))
    is_rated = random.logistic(activity + popularity + 1.6 * affinity) > 0
    ratings = np.clip(np.rint(random.normal(3.1 + user_bias + item_bias + 0.9 * affinity, 0.55)), 1, 5)
    users, items = np.nonzero(is_rated)
    times = 1_600_000_000 + random.randint(0, 10**8, len(users))
    frame = pl.DataFrame({"user": users + 1, "item": items + 1, "rating": ratings[is_rated], "time": times})
    return frame, dict(enumerate(titles, 1))


def generate_demo_shop() -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the order lines and the catalogue. The last item is a cold-start item, with no orders."""
    catalog_rows = [
        (department, brand, product_name)
        for department, product_names in _PRODUCTS_BY_DEPARTMENT.items()
        for product_name in product_names
        for brand in _BRANDS
    ]
    item_count = len(catalog_rows)
    catalog_shape = len(_PRODUCTS_BY_DEPARTMENT), len(_PRODUCT_TYPES), len(_BRANDS)
    departments, product_types, brands = np.unravel_index(np.arange(item_count), catalog_shape)
    is_durable = product_types == _DURABLE

    # `logits` is customers x items: the log-odds that an order contains the item.
    random = np.random.RandomState(2019)
    item_bias = random.normal(0, 0.5, item_count)
    logits = item_bias + random.normal(0, 1.2, (_CUSTOMER_COUNT, len(_PRODUCTS_BY_DEPARTMENT)))[:, departments]
    logits += random.normal(0, 0.9, (_CUSTOMER_COUNT, len(_BRANDS)))[:, brands] - 5.6
    logits[:, -1] = -100
    trends = random.normal(0, 0.8, item_count)
    orders_shape = _CUSTOMER_COUNT, _MAX_ORDERS_PER_CUSTOMER
    order_days = np.sort(random.randint(0, _DAY_COUNT, orders_shape))
    has_order = random.random_sample(orders_shape) < random.uniform(0.3, 1, (_CUSTOMER_COUNT, 1))

    order_lines = []
    for order in range(_MAX_ORDERS_PER_CUSTOMER):
        trend_logits = trends * (order_days[:, [order]] / _DAY_COUNT - 0.5)
        is_bought = (random.logistic(logits + trend_logits) > 0) & has_order[:, [order]]
        buys_complements = random.random_sample((_CUSTOMER_COUNT, 1)) < 0.6
        is_bought[:, product_types == _COMPLEMENT] |= is_bought[:, product_types == _STAPLE] & buys_complements
        logits[:, product_types == _CONSUMABLE] += 3.5 * is_bought[:, is_durable]
        # A durable is seldom bought twice. Any other purchase makes a repeat purchase likelier, up to a limit.
        logits += is_bought * np.where(is_durable, -4.0, np.where(logits < -1.5, 1.5, 0))

        customers, items = np.nonzero(is_bought)
        times = _SHOP_START_TIME + 86_400 * order_days[customers, order] + 600 * order
        baskets = 10_000 + customers * _MAX_ORDERS_PER_CUSTOMER + order
        order_lines.append(pl.DataFrame({"user": customers + 1, "item": items + 1, "time": times, "basket": baskets}))

    catalog = pl.DataFrame(catalog_rows, ["department", "brand", "title"], orient="row").with_row_index("item", 1)
    prices = pl.Series(np.round((1.5 + brands) * np.where(is_durable, 6.0, 1 + 0.2 * product_types)) - 0.01)
    return pl.concat(order_lines), catalog.with_columns(title=pl.format("{} {}", "brand", "title"), price=prices)
