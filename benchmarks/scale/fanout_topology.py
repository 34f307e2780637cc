"""The app of `fanout`. It is a module of its own, so that the app's process does not import the
harness, whose pyarrow and NumPy would count towards its memory."""


def build_foreign_key_join(builder, name):
    left, right = builder.table(f"{name}.in"), builder.table(f"{name}.other")
    joined = left.join(right, lambda _, row: row["version"], foreign_key=lambda parent: parent)
    joined.to_stream().to(f"{name}.out")
