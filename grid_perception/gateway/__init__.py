"""The links to a control room: MQTT and IEC 60870-5-104."""
