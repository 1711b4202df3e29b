def get_item_outputs(item):
    """Return the files of a formatted table or a figure, with the first flagged for `snakemake --report`."""
    first, second = map(str, item.get_files(PATHS))
    caption = Path(item.name).parts[0] if item.caption else "tables"
    category = caption.title() if caption in ("tables", "networks") else "Figures"
    return [report(first, caption=f"../report/{caption}.rst", category=category), second]
