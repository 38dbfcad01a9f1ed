"""Write the Spark Connect descriptors of the installed pyspark-client to stdout, as a FileDescriptorSet."""

import sys

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorSet
from pyspark.sql.connect.proto import base_pb2
from pyspark.version import __version__

# Cargo runs this again only when it changes, which a new client must therefore make it do.
if __version__ != "4.3.0":
    sys.exit(f"The Connect service is written for pyspark-client 4.3.0, not {__version__}.")

files = FileDescriptorSet()
pending = [base_pb2.DESCRIPTOR]
for file in pending:
    file.CopyToProto(files.file.add())
    pending += [dependency for dependency in file.dependencies if dependency not in pending]

# Requests hold their plans as bytes, so that the server can check a plan's depth before it decodes it.
messages = [message for message in files.file[0].message_type if message.name != "Plan"]
for message in messages:
    messages += message.nested_type
    for field in message.field:
        if field.type_name in (".spark.connect.Plan", ".spark.connect.Relation"):
            field.type = FieldDescriptorProto.TYPE_BYTES
            field.ClearField("type_name")

sys.stdout.buffer.write(files.SerializeToString())
