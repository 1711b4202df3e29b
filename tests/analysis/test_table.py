"""Writing and reading tidy tables."""

from social_balance.analysis.table import Table


def test_formula_escaping_round_trips_leading_apostrophes(tmp_path):
    table, names = Table("names", {"agent": str}), ["=1+1", "'=1+1", "''-x", "'t Hooft", "", None]
    table.write([{"agent": name} for name in names], tmp_path)
    assert (tmp_path / "names.csv").read_text().split("\n")[1:5] == ["'=1+1", "''=1+1", "'''-x", "'t Hooft"]
    assert table.read(tmp_path)["agent"].to_list() == names
