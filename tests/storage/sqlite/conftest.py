import pytest


@pytest.fixture
def store_path(tmp_path, run, write):
    """A store of 2,700 ratings: users `person-0-x` to `person-299-x` have each rated the items 0 to 8."""
    lines = [f"person-{user}-x,{item},{1 + (user + item) % 5},100\n" for user in range(300) for item in range(9)]
    path = tmp_path / "shop.db"
    run("import", write("user,item,rating,time\n" + "".join(lines)), "--store", path)
    return path


@pytest.fixture
def backup_path(store_path, run):
    path = store_path.with_name("backup.db")
    run("backup", store_path, "-o", path)
    return path
