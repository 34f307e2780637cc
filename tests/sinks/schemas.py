"""A short way to write a record type, and two versions of one."""


def record(*fields, name="Customer", **extra):
    """A field is (name, type) or (name, type, its other properties)."""
    listed = [{"name": each[0], "type": each[1], **dict(*each[2:])} for each in fields]
    return {"type": "record", "name": name, "fields": listed, **extra}


ID = ("id", "long")
V1 = record(ID, ("name", "string", {"doc": "In full."}), doc="Version 1")
V2 = record(
    ID,
    ("name", "string", {"doc": "As on the invoice."}),
    ("tier", ["string", "null"], {"default": "basic"}),
    doc="Version 2",
)
