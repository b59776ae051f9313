"""The material audit, which compares detected object counts with a bill of materials."""
