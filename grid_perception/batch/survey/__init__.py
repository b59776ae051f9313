"""The survey: photos, videos and bags through every line detector and the alarm engine, into a journal."""
