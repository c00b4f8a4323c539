import polars as pl


def as_text(table: pl.DataFrame) -> pl.DataFrame:
    """Puts an apostrophe before any text that a spreadsheet would run as a formula. Plain numbers stay as they are."""
    text = pl.col(pl.String)
    is_formula = text.str.contains(r"^\s*[=+\-@]|^[\t\r]") & ~text.str.contains(r"^[+-]\d+(\.\d+)?$")
    return table.with_columns(pl.when(is_formula).then(text.str.replace("^", "'")).otherwise(text).name.keep())
