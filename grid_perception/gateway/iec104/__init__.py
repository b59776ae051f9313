"""The IEC 60870-5-104 links. Every module except `rtu_positions` needs the `iec104` extra."""
