"""Message classes as protoc would generate them, from files with an import and nested types."""

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

_pool = descriptor_pool.DescriptorPool()
for _text in (
    """name: "place.proto" package: "geo" syntax: "proto3"
    message_type { name: "Place" field { name: "city" number: 1 type: TYPE_STRING label: 1 } }""",
    """name: "order.proto" package: "shop" syntax: "proto3" dependency: "place.proto"
    message_type { name: "Order" field {
        name: "to" number: 1 type: TYPE_MESSAGE type_name: ".geo.Place" label: 1 } }""",
    """name: "cart.proto" package: "shop" syntax: "proto3"
    message_type { name: "Empty" }
    message_type { name: "Cart" nested_type {
        name: "Line" field { name: "qty" number: 1 type: TYPE_INT32 label: 1 } } }""",
):
    _pool.Add(text_format.Parse(_text, descriptor_pb2.FileDescriptorProto()))

Place, Order, Line = (
    message_factory.GetMessageClass(_pool.FindMessageTypeByName(name))
    for name in ("geo.Place", "shop.Order", "shop.Cart.Line")
)
